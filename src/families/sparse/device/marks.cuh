// Where the segments of a tile end, and which of its entries are bad: from sorted keys, or from the
// bitmaps that offsets and groups are turned into.
#pragma once

#include "families/sparse/device/tile.cuh"

namespace softlight::cuda::segmented {

/// A bit for each entry of a member's run.
struct Marks {
  unsigned ends;
  unsigned bad;
};

template <Plan plan>
class KeyMarks {
 public:
  SOFTLIGHT_INLINE explicit KeyMarks(const Tile<plan>& tile) : tile_(tile) {}

  /// Waits for all the block's copies.
  SOFTLIGHT_INLINE Marks find(const Keys& keys) {
    SOFTLIGHT_UNROLL_BY(1)
    for (int index = 0; index < keys.count; ++index) {
      const Coordinate& coordinate = keys.coordinates[index];
      if (index > 0) ptx::sync_block();
      if (plan.key == Type::i64 && coordinate.wide) {
        compare<Index>(coordinate, coordinate.size);
      } else {
        compare<int>(coordinate, lesser<Index>(coordinate.size, Index{1} << 31));
      }
    }
    // Nothing comes before the first entry or after the last.
    const Index first = tile_.first + tile_.member * run;
    falls_ &= low_bits(keys.entries - first) & (first == 0 ? ~1U : ~0U);
    Marks marks{differs_ >> 1, (outside_ >> 1) | falls_ | (falls_ >> 1)};
    SOFTLIGHT_UNROLL
    for (int step = 1; step < across; step *= 2) {
      marks.ends |= ptx::shuffle_xor(marks.ends, step);
      marks.bad |= ptx::shuffle_xor(marks.bad, step);
    }
    return marks;
  }

 private:
  static constexpr int run = plan.run;
  static constexpr int across = plan.across();

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress area() const {
    constexpr int start = SharedParts(plan).keys;
    return tile_.shared + start;
  }

  template <int size>
  SOFTLIGHT_INLINE void fetch(const Coordinate& coordinate) const {
    const Index stride = coordinate.stride * size;
    const char* const from = static_cast<const char*>(coordinate.data) + tile_.first * stride;
    const auto fetch_one = [&](int entry) SOFTLIGHT_LAMBDA {
      ptx::copy_async<size>(area() + entry * size, from + entry * stride);
    };
    if (stride == size && starts_a_pack(from)) {
      fetch_run<plan.threads(), size, plan.tile()>(area(), from, tile_.count, tile_.thread);
    } else {
      SOFTLIGHT_UNROLL_BY(1)
      for (int entry = tile_.thread; entry < tile_.count; entry += plan.threads()) fetch_one(entry);
    }
    const int neighbour = tile_.thread == 0 ? -1 : tile_.count;
    if (tile_.thread < 2 && within(tile_.first + neighbour, tile_.values.entries)) {
      fetch_one(neighbour);
    }
    ptx::await_copies();
    ptx::sync_block();
  }

  /// Pair p is the member's entries p - 1 and p. Its threads share the pairs out.
  template <class Key>
  SOFTLIGHT_INLINE void compare(const Coordinate& coordinate,
                                typename Unsigned<sizeof(Key)>::Word limit) {
    constexpr int size = sizeof(Key);
    fetch<size>(coordinate);
    const SharedAddress own = ptx::pin(area() + (tile_.member * run + tile_.lane) * size);
    unsigned differs = 0;
    unsigned falls = 0;
    unsigned outside = 0;
    Key right = 0;
    SOFTLIGHT_UNROLL
    for (int pair = 0; pair <= run; pair += across) {
      const bool wanted = pair + across - 1 <= run || pair + tile_.lane <= run;
      const Key left = across == 1 && pair > 0 ? right : read<Key>(own + (pair - 1) * size, wanted);
      right = read<Key>(own + pair * size, wanted);
      if (left != right) differs |= 1U << pair;
      if (left > right) falls |= 1U << pair;
      if (static_cast<decltype(limit)>(left) >= limit) outside |= 1U << pair;
    }
    falls_ |= (falls << tile_.lane) & ~differs_;
    differs_ |= differs << tile_.lane;
    outside_ |= outside << tile_.lane;
  }

  const Tile<plan>& tile_;
  // A bit for each pair.
  unsigned differs_ = 0;
  unsigned falls_ = 0;
  unsigned outside_ = 0;  // its left entry
};

/// The 32 bits from `first` on.
SOFTLIGHT_INLINE unsigned read_bits(const char* bitmap, Index first, Index entries) {
  const char* const address = bitmap + (first >> 5) * 4;
  const Wide low = read<unsigned>(address, first < entries);
  const Wide high = read<unsigned>(address + 4, first < entries);
  return static_cast<unsigned>(((high << 32) | low) >> (first & 31));
}

/// Waits for all the block's copies. What lies past the last entry is a segment of one.
template <Plan plan>
SOFTLIGHT_INLINE Marks find_marks(const Tile<plan>& tile, const SegmentArguments& arguments) {
  const Index entries = arguments.values.entries;
  const Index first = tile.first + tile.member * plan.run;
  Marks marks{};
  if constexpr (plan.key != Type::absent) {
    marks = KeyMarks<plan>(tile).find(arguments.keys);
  } else {
    marks.ends = read_bits(arguments.groups.ends, first, entries);
    if constexpr (plan.order != Type::absent) {
      marks.bad = read_bits(arguments.groups.bad, first, entries);
    } else {
      const auto range = read<PerLane<Index, 2>>(arguments.spoiled);
      marks.bad = low_bits(range.lane[1] - first) & ~low_bits(entries - range.lane[0] - first);
    }
    ptx::await_copies();
    ptx::sync_block();
  }
  constexpr unsigned own = (1U << plan.run) - 1U;
  return {(marks.ends | ~low_bits(entries - 1 - first)) & own, marks.bad & own};
}

}  // namespace softlight::cuda::segmented
