// Turns offsets into a bitmap of the entries that end a segment. A tile then finds its ends at
// once, however many empty segments lie among them.
#pragma once

#include "families/sparse/device/basics.cuh"

namespace softlight::cuda::segmented {

template <Plan plan>
SOFTLIGHT_INLINE void clear(const ClearArguments& arguments) {
  const Index first = block_of(arguments) * plan.tile() + ptx::thread_index<plan.threads()>();
  SOFTLIGHT_UNROLL
  for (int index = 0; index < plan.run; ++index) {
    const Index pack = first + index * plan.threads();
    if (pack < arguments.packs) ptx::store<pack_bytes>(arguments.data + pack * pack_bytes, {});
  }
}

template <Plan plan>
SOFTLIGHT_INLINE void mark_offsets(const OffsetArguments& arguments) {
  constexpr int size = size_of(plan.key);
  const Coordinate& offsets = arguments.offsets;
  const Index item = item_of<plan>(arguments);
  const Index batch = divide(item, arguments.by_offsets);
  if (batch >= arguments.batches) return;
  const Index segment = item - batch * (offsets.size + 1);
  const char* const address = static_cast<const char*>(offsets.data) +
                              (batch * offsets.batch_stride + segment * offsets.stride) * size;
  const Index offset = widened<plan.key, Index>(ptx::load<size>(address));
  const Index before =
      widened<plan.key, Index>(ptx::load<size>(address - offsets.stride * size, segment > 0));

  const Index entries = arguments.per_batch;
  const Index start = batch * entries;
  const auto end_before = [&](Index entry) SOFTLIGHT_LAMBDA {
    const Index last = start + entry - 1;
    ptx::atomic_or(arguments.ends + (last >> 5) * 4, 1U << (last & 31));
  };
  const auto spoil = [&](Index begin, Index end) SOFTLIGHT_LAMBDA {
    const Index all = arguments.batches * entries;
    ptx::atomic_max<Wide>(arguments.spoiled, all - start - clamp<Index>(begin, 0, entries - 1));
    ptx::atomic_max<Wide>(arguments.spoiled + 8, start + clamp<Index>(end, 1, entries));
  };
  if (offset != before && offset > 0 && offset < entries) end_before(offset);
  if (segment == 0) end_before(entries);
  // An offset out of range marks no end, so one NaN spoils the segments on both its sides.
  const bool in_range = within(offset, entries + 1);
  const bool after_one_in_range = within(before, entries + 1);
  if (!in_range && after_one_in_range) spoil(before, before + 1);
  if (!in_range) return;
  if (!after_one_in_range) spoil(offset - 1, offset);
  if (segment == 0 && offset != 0) spoil(0, offset);
  if (segment == offsets.size && offset != entries) spoil(offset, entries);
  // One more entry on either side, since either offset may have cut a sound segment in two.
  if (after_one_in_range && offset < before) spoil(offset - 1, before + 1);
}

}  // namespace softlight::cuda::segmented
