// A random access to the L2 cache costs as much as streaming some thirty bytes. So a large call of
// the scatter schedule first deals its elements into buckets whose cells fit in shared memory,
// where pieces.cuh adds them up. Their order in a bucket changes from run to run, and changes no
// result.
//
// Counts may have come back from the caller, so every place that follows from them is checked.
#pragma once

#include "families/sparse/device/cells.cuh"
#include "families/sparse/device/scan.cuh"

namespace softlight::cuda::segmented {

struct Record {
  static constexpr unsigned live_bit = 1U << 31;

  unsigned cell;  // with Input::live on top
  float value;
};
static_assert(sizeof(Record) == record_bytes);

/// The ids of one tile. A thread takes every `threads`th.
template <Plan plan>
struct TileIds {
  int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  Index first;
  int left;
  Words<size_of(plan.key)> ids[plan.run];

  SOFTLIGHT_INLINE TileIds(const BucketArguments& arguments, Index tile)
      : first(tile * plan.tile() + thread),
        left(static_cast<int>(arguments.values.entries - first)) {
    Walk<plan> walk{arguments.ids + first * arguments.id_stride, arguments.id_stride};
    SOFTLIGHT_UNROLL
    for (int index = 0; index < plan.run; ++index) {
      ids[index] = ptx::load_once<size_of(plan.key)>(walk.next(), has(index));
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool has(int index) const { return index * plan.threads() < left; }

  /// -1 for no entry, and for a bad id.
  [[nodiscard]] SOFTLIGHT_INLINE int cell(int index, Index segments) const {
    const Index id = widened<plan.key, Index>(ids[index]);
    return has(index) && within(id, segments) ? static_cast<int>(id) : -1;
  }
};

template <Plan plan>
SOFTLIGHT_INLINE void count_buckets(const BucketArguments& arguments) {
  const SharedAddress counts = ptx::pin(ptx::shared_base());
  clear_shared<plan>(counts, 4 * most_buckets);
  ptx::sync_block();
  SOFTLIGHT_UNROLL_BY(1)
  for (int round = 0; round < arguments.rounds; ++round) {
    const TileIds<plan> tile(arguments, block_of(arguments) * arguments.rounds + round);
    SOFTLIGHT_UNROLL
    for (int index = 0; index < plan.run; ++index) {
      const int cell = tile.cell(index, arguments.segments);
      if (cell >= 0) ptx::atomic_add(counts + 4 * (cell >> arguments.cell_bits), 1U);
    }
  }
  ptx::sync_block();
  const int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  for (int bucket = thread; bucket < most_buckets; bucket += plan.threads()) {
    const auto count = read<unsigned>(counts + 4 * bucket);
    if (count != 0) ptx::atomic_add(arguments.counts + 4 * bucket, count);
  }
}

/// The sizes of the neighbouring buckets that one thread looks after.
template <Plan plan>
struct OwnBuckets {
  static constexpr int count = most_buckets / plan.threads();

  int first = static_cast<int>(ptx::thread_index<plan.threads()>()) * count;
  unsigned sizes[count];

  SOFTLIGHT_INLINE explicit OwnBuckets(const BucketArguments& arguments) {
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; ++index) {
      // Clamped, so that the sum of pieces cannot wrap around and make two threads claim one block.
      sizes[index] = lesser(read<unsigned>(arguments.counts + 4 * (first + index)),
                            static_cast<unsigned>(arguments.values.entries));
    }
  }
};

/// A tile is sorted by bucket in shared memory first, so that the records of one leave together.
template <Plan plan>
SOFTLIGHT_INLINE void fill_buckets(const BucketArguments& arguments) {
  constexpr int run = plan.run;
  constexpr int own_count = OwnBuckets<plan>::count;
  constexpr SharedParts parts(plan);
  const ValueArguments& values = arguments.values;
  const SharedAddress starts = ptx::pin(ptx::shared_base());  // in the tile; at first, counts
  const SharedAddress shifts = starts + 4 * most_buckets;     // from the tile to the whole
  const SharedAddress records = starts + parts.values[ops::source];
  const auto bucket_of = [&](unsigned cell) SOFTLIGHT_LAMBDA {
    return (cell & ~Record::live_bit) >> arguments.cell_bits;
  };

  const TileIds<plan> tile(arguments, block_of(arguments));
  const auto walk = [&](ops::Operand operand) SOFTLIGHT_LAMBDA {
    const Index stride = values.entry_stride[operand];
    return Walk<plan>{values.data[operand] + tile.first * stride, stride};
  };
  Walk<plan> source = walk(ops::source);
  Walk<plan> grad = walk(ops::grad);
  Element<plan> elements[run];
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    elements[index].load(source.next(), plan.has(ops::grad) ? grad.next() : nullptr,
                         tile.has(index));
  }
  const OwnBuckets<plan> own(arguments);
  clear_shared<plan>(starts, 4 * most_buckets);
  ptx::sync_block();

  int cells[run];
  unsigned ranks[run] = {};
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    cells[index] = tile.cell(index, arguments.segments);
    if (cells[index] >= 0) ranks[index] = ptx::atomic_add(starts + 4 * bucket_of(cells[index]), 1U);
  }
  ptx::sync_block();

  // One scan serves both: the tile's counts in the low bits, the whole's above them.
  constexpr int tile_bits = 15;
  static_assert(plan.tile() < 1 << tile_bits);
  unsigned in_tile[own_count];
  unsigned taken[own_count] = {};
  Index sum = 0;
  SOFTLIGHT_UNROLL
  for (int index = 0; index < own_count; ++index) {
    const int at = 4 * (own.first + index);
    in_tile[index] = read<unsigned>(starts + at);
    if (in_tile[index] != 0) taken[index] = ptx::atomic_add(arguments.cursors + at, in_tile[index]);
    sum += (Index{own.sizes[index]} << tile_bits) + in_tile[index];
  }
  const auto scanned = scan_block<plan>(sum, starts + parts.exchange);
  auto in_tile_before = static_cast<unsigned>(scanned.before) % (1U << tile_bits);
  auto before = static_cast<unsigned>(scanned.before >> tile_bits);
  SOFTLIGHT_UNROLL
  for (int index = 0; index < own_count; ++index) {
    write(starts + 4 * (own.first + index), in_tile_before);
    write(shifts + 4 * (own.first + index), before + taken[index] - in_tile_before);
    in_tile_before += in_tile[index];
    before += own.sizes[index];
  }
  ptx::sync_block();

  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    const bool sound = cells[index] >= 0;
    const Element<plan>& element = elements[index];
    const auto input =
        Cell<plan>::input_of(element.value(values.narrow), element.grad(), values.narrow);
    const unsigned place =
        read<unsigned>(starts + 4 * bucket_of(cells[index]), sound) + ranks[index];
    const Record record{cells[index] | (input.live ? Record::live_bit : 0U), input.value};
    if (sound) write(records + place * record_bytes, record);
  }
  ptx::sync_block();

  const auto count = static_cast<unsigned>(scanned.total) % (1U << tile_bits);
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    const unsigned sorted = tile.thread + index * plan.threads();
    const auto record = read<Record>(records + sorted * record_bytes, sorted < count);
    const unsigned place = read<unsigned>(shifts + 4 * bucket_of(record.cell)) + sorted;
    if (sorted < count && place < static_cast<unsigned>(values.entries)) {
      write(arguments.records + Index{place} * record_bytes, record);
    }
  }
}

}  // namespace softlight::cuda::segmented
