// Everything that is decided before a sparse kernel is compiled: the registry's key, and the
// kernel's one template argument.
#pragma once

#include "cuda/device/plan.hpp"

namespace softlight::cuda::segmented {

/// One for each kernel. src/families/sparse/cuda/kernel_source.cpp says where each is defined.
enum class Step : unsigned char {
  clear,
  // Sorted entries.
  mark_offsets,
  check_order,
  segments,
  merge_carries,
  finish_carries,
  // Unsorted ids.
  scatter,
  count_buckets,
  fill_buckets,
  bucket_peaks,
  bucket_sums,
  // The sort.
  pack_keys,
  count_digits,
  scan_rows,
  move_digits,
  mark_groups,
  // Patterns.
  count_groups,
  list_groups,
  match,
  gather,
};

inline constexpr int radix = 256;  // also the threads in a block of the sort
inline constexpr int radix_bits = 8;
inline constexpr int carry_run = 8;  // states that a thread merges
inline constexpr int most_buckets = 1024;
inline constexpr int most_bucket_bits = 12;  // log2 of the cells in a bucket
inline constexpr int record_bytes = 8;       // an element in its bucket

/// A block takes a *tile*: `members() * run` entries, and `width` neighbouring lanes of each. The
/// threads that share an entry make one *member*.
struct Plan {
  Step step = Step::clear;
  ops::Recipe recipe = {};
  Type real = Type::f32;
  Type type[ops::main_operand_count] = {};
  Type key = Type::absent;    // absent where a bitmap marks the ends of segments
  Type order = Type::absent;  // absent where entries are taken as they lie
  unsigned char width = 1;
  unsigned char run = 1;    // entries that a thread holds at once
  unsigned char words = 0;  // in a fixed-point sum
  unsigned char warps = radix / warp_size;
  unsigned char min_blocks = 1;  // in a multiprocessor: caps the registers

  [[nodiscard]] constexpr bool has(ops::Operand operand) const {
    return type[operand] != Type::absent;
  }
  [[nodiscard]] constexpr int threads() const { return warps * warp_size; }
  /// Threads in a member. Shuffles need a power of two.
  [[nodiscard]] constexpr int across() const {
    if (width <= 2 || (step != Step::segments && step != Step::merge_carries)) return width;
    if (width <= 8) return width <= 4 ? 4 : 8;
    return width <= 16 ? 16 : 32;
  }
  [[nodiscard]] constexpr int members() const { return threads() / across(); }
  [[nodiscard]] constexpr int tile() const { return members() * run; }

  /// Segments that a block of the scatter schedule keeps to itself: a power of two.
  [[nodiscard]] constexpr int hot_slots() const {
    int slots = 512;
    while (slots * width > 1024) slots /= 2;
    return slots;
  }

  /// The most tiles that a block of the scatter schedule takes.
  [[nodiscard]] constexpr int most_rounds() const { return tile() < 1024 ? 1024 / tile() : 1; }

  /// A state as it lies in the workspace.
  [[nodiscard]] constexpr int state_bytes() const { return 4 * size_of(real); }
  /// What the first pass of the scatter schedule finds for each cell.
  [[nodiscard]] constexpr int peak_bytes() const {
    if (!recipe.reads_scores()) return 8;
    return size_of(real) * (recipe.counts_ties() ? 2 : 1);
  }
};

/// Where the parts of a block's shared memory begin.
struct SharedParts {
  int values[ops::main_operand_count] = {};
  int keys = 0;
  int order = 0;
  int exchange = 0;  // what the warps tell each other
  int places = 0;
  int total = 0;

  constexpr explicit SharedParts(const Plan& plan) {
    if (plan.step == Step::segments) {
      const int elements = plan.tile() * plan.width;
      values[ops::source] = take(elements * size_of(plan.type[ops::source]));
      values[ops::grad] = take(elements * size_of(plan.type[ops::grad]));
      const bool in_place = size_of(plan.type[ops::out]) == size_of(plan.type[ops::source]);
      if (!in_place) values[ops::out] = take(elements * size_of(plan.type[ops::out]));
      // With room for the key before the tile and the one after it.
      if (plan.key != Type::absent) {
        keys = take(plan.tile() * size_of(plan.key) + 2 * pack_bytes) + pack_bytes;
      }
    }
    if (plan.step == Step::segments || plan.step == Step::merge_carries) {
      exchange = take(plan.warps * (8 + 2 * plan.across() * plan.state_bytes()));
    } else if (plan.step == Step::scatter) {
      keys = take(plan.hot_slots() * 4);
      exchange = take(plan.hot_slots() * plan.width * 8 * plan.words);
      places = take(plan.most_rounds() * plan.tile() * 8);
    } else if (plan.step == Step::count_buckets) {
      keys = take(most_buckets * 4);
    } else if (plan.step == Step::fill_buckets) {
      keys = take(most_buckets * 8);
      values[ops::source] = take(plan.tile() * record_bytes);
      exchange = take(8 * plan.warps);
    } else if (plan.step == Step::bucket_peaks || plan.step == Step::bucket_sums) {
      keys = take(plan.peak_bytes() << most_bucket_bits);
      if (plan.step == Step::bucket_sums)
        values[ops::out] = take(8 * plan.words << most_bucket_bits);
      exchange = take(8 * plan.warps + pack_bytes);
    } else if (plan.step == Step::move_digits) {
      keys = take(plan.tile() * size_of(plan.key));
      order = take(plan.tile() * size_of(plan.order));
      exchange = take(radix * (4 * plan.warps + 8) + 16 * plan.warps);
    } else if (plan.step > Step::pack_keys && plan.step < Step::match) {
      exchange = take(radix * 8 + 16 * plan.warps);
    }
  }

 private:
  constexpr int take(int bytes) {
    const int start = total;
    total += (bytes + pack_bytes - 1) / pack_bytes * pack_bytes;
    return start;
  }
};

}  // namespace softlight::cuda::segmented
