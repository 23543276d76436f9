#include "families/sparse/cuda/scatter.hpp"

#include <algorithm>
#include <bit>

#include "families/sparse/cuda/buckets.hpp"
#include "families/sparse/cuda/lanes.hpp"
#include "families/sparse/cuda/sort.hpp"

namespace softlight::cuda::segmented {
namespace {

struct FixedPoint {
  int fraction_bits;  // in each word: few enough that no sum overflows
  int words;          // enough to keep the total error under half an ulp of the largest term
};

FixedPoint fixed_point(Index entries, Type real) {
  const int count_bits = std::bit_width(static_cast<std::uint64_t>(entries));
  const int digits = real == Type::f32 ? 24 : 53;
  const int fraction_bits = 63 - count_bits;
  return {fraction_bits, std::max<int>(2, ceil_divide(digits + count_bits, fraction_bits))};
}

bool numbers_a_table(const KeyWords& words) {
  constexpr Index most_entries = Index{1} << 40;
  const Index entries = words.keys.entries;
  return words.count == 1 && words.limit[0] > 0 && entries < most_entries &&
         words.limit[0] <= 2 * entries + 64;
}

/// A table that starts on a line of memory. If a segment's cells straddled sectors, its atomics
/// would take a quarter longer.
char* take_table(Scratch& scratch, Index count, Index size) {
  constexpr int line_bytes = 128;
  char* const start = take(scratch, count + ceil_divide(line_bytes, size), size);
  return start + -reinterpret_cast<std::uintptr_t>(start) % line_bytes;
}

/// Where the bucket counts lie in prepared groups.
char* prepared_counts(const Keys& keys, const void* groups) {
  return GroupLayout(keys).at(groups).order + GroupLayout(keys).size;
}

/// A lone stored coordinate is its own id; other keys are packed into one.
void find_ids(const Launcher& launcher, const KeyWords& words, const void* groups, Plan& plan,
              BucketArguments& arguments, Scratch& scratch) {
  if (groups != nullptr) {
    plan.key = Type::i32;
    arguments.counts = prepared_counts(words.keys, groups);
    arguments.ids = arguments.counts + bucket_count_bytes;
    arguments.id_stride = size_of(plan.key);
    return;
  }
  const Coordinate& first = words.keys.coordinates[0];
  if (words.keys.count == 1 && first.kind == Coordinate::Kind::stored) {
    plan.key = integer_type(first.wide);
    arguments.ids = static_cast<char*>(const_cast<void*>(first.data));
    arguments.id_stride = first.stride * size_of(plan.key);
    return;
  }
  plan.key = word_type(words, 0);
  char* const ids = take(scratch, words.keys.entries, size_of(plan.key));
  arguments.ids = ids;
  arguments.id_stride = size_of(plan.key);
  if (!scratch.is_dry()) pack_word(launcher, {0, words, 0, false, nullptr, ids});
}

}  // namespace

bool suits_scatter(const sparse::SegmentProblem& problem) {
  const ops::Recipe& recipe = problem.recipe;
  if (recipe.reads_scores() && (recipe.is_backward() || recipe.greedy)) return false;
  const KeyWords words = cut_into_words(problem.segments.keys);
  constexpr Index most_cells = 0xfffffffe;  // in a bundle, where they take 32 bits
  return numbers_a_table(words) &&
         words.limit[0] <= most_cells / std::min<Index>(problem.values.lane_count, warp_size);
}

std::size_t prepared_ids_size(const Launcher& launcher, const Keys& keys) {
  const KeyWords words = cut_into_words(keys);
  const bool helps = numbers_a_table(words) && keys.entries >= launcher.tuning.bucket_entries &&
                     word_type(words, 0) == Type::i32;
  return helps ? bucket_count_bytes + keys.entries * 4 : 0;
}

void prepare_ids(const Launcher& launcher, const Keys& keys, void* groups) {
  if (prepared_ids_size(launcher, keys) == 0) return;
  const KeyWords words = cut_into_words(keys);
  Plan plan;
  BucketArguments arguments{};
  Scratch none = Scratch::over(nullptr);
  find_ids(launcher, words, groups, plan, arguments, none);
  arguments.values.entries = keys.entries;
  arguments.segments = words.limit[0];
  pack_word(launcher, {0, words, 0, false, nullptr, arguments.ids});
  launcher.clear(arguments.counts, bucket_count_bytes);
  if (fits_buckets(launcher, arguments)) count_buckets(launcher, plan.key, arguments);
}

bool scatter_beats_groups(const Launcher& launcher, const sparse::SegmentProblem& problem) {
  constexpr int sector_bytes = 32;
  const sparse::Values& values = problem.values;
  const Keys& keys = problem.segments.keys;
  const Index entry_bytes = values.lane_count * size_of(type_of(values.buffers[ops::out].dtype));
  const int arrays = problem.recipe.reads_grad() ? 3 : 2;
  return entry_bytes < sector_bytes &&
         keys.entries >= launcher.tuning.cached_bytes / (entry_bytes * arrays) &&
         suits_scatter(problem) && prepared_ids_size(launcher, keys) > 0;
}

void run_scatter(const Launcher& launcher, const sparse::SegmentProblem& problem, Scratch scratch) {
  const Tuning& tuning = launcher.tuning;
  const KeyWords words = cut_into_words(problem.segments.keys);
  Plan plan{.step = Step::scatter};
  BucketArguments arguments{};
  const ValueArguments& values = arguments.values = describe_values(problem, plan);
  find_ids(launcher, words, problem.segments.groups, plan, arguments, scratch);

  const FixedPoint sum = fixed_point(values.entries, plan.real);
  plan.words = sum.words;
  plan.run = tuning.scatter_run;
  const int registers = tuning.scatter_registers + (plan.recipe.reads_grad() ? 8 : 0);
  launcher.occupy(plan, tuning.scatter_threads, registers * size_of(plan.real) / 4);
  arguments.fraction_bits = sum.fraction_bits;
  arguments.segments = words.limit[0];
  const Index cells = arguments.cells = arguments.segments * values.bundles * plan.width;
  // One piece, cleared at once. An even number of cells keeps the peaks at the start of a pack.
  const Index even = cells + cells % 2;
  const int cell_bytes = 8 * plan.words + plan.peak_bytes();
  const bool bucketed = values.bundles == 1 && takes_buckets(launcher, plan, arguments);
  const Index cleared_bytes = even * cell_bytes + (bucketed ? 2 * bucket_count_bytes : 0);
  arguments.sums = take_table(scratch, cleared_bytes, 1);
  if (bucketed) arguments.records = take(scratch, values.entries, record_bytes);
  arguments.finishes = take_table(scratch, cells, 2 * size_of(plan.real));
  if (scratch.is_dry()) return;
  arguments.peaks = arguments.sums + even * 8 * plan.words;

  // Blocks take several tiles only where there are enough of them to fill the chip many times.
  const Index tiles = ceil_divide(values.entries, plan.tile());
  const Index filling = Index{4} * plan.min_blocks * launcher.registry.device().multiprocessors;
  arguments.rounds = std::clamp<Index>(tiles * values.bundles / filling, 1, plan.most_rounds());
  const auto launch = [&](ScatterPhase phase, Index blocks) {
    arguments.phase = phase;
    launcher.launch(plan, blocks, static_cast<ScatterArguments&>(arguments));
  };
  const Index blocks = ceil_divide(tiles, arguments.rounds) * values.bundles;
  launcher.clear(arguments.sums, cleared_bytes);
  if (bucketed) {
    arguments.cursors = arguments.sums + even * cell_bytes;
    if (arguments.counts == nullptr) {
      arguments.counts = arguments.cursors + bucket_count_bytes;
      count_buckets(launcher, plan.key, arguments);
    }
    add_by_buckets(launcher, plan, arguments);
  } else {
    launch(ScatterPhase::peaks, blocks);
    launch(ScatterPhase::sums, blocks);
  }
  launch(ScatterPhase::settle, ceil_divide(cells, plan.threads()));
  launch(ScatterPhase::results, blocks);
}

}  // namespace softlight::cuda::segmented
