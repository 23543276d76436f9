#include "families/sparse/cuda/segments.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "families/sparse/cuda/lanes.hpp"
#include "families/sparse/cuda/sort.hpp"

namespace softlight::cuda::segmented {
namespace {

/// Shortens the run until registers and shared memory are enough for several blocks at once.
void choose_tile(const Launcher& launcher, const Keys& keys, Plan& plan) {
  const Tuning& tuning = launcher.tuning;
  const ops::Recipe& recipe = plan.recipe;
  const int held =
      2 + (recipe.counts_ties() ? 1 : 0) + (recipe.reads_scores() && recipe.reads_grad() ? 1 : 0);
  const int most_shared = std::min(52 << 10, launcher.registry.device().shared_per_block / 2);
  plan.warps = tuning.threads / warp_size;
  plan.run = std::max(3, tuning.run * 8 / (held * size_of(plan.real)) | 1);
  // The tile sets the order of the sums, so it must not depend on the ids' type.
  const Type key = plan.key;
  if (keys.maybe_sorted && key != Type::absent) plan.key = Type::i64;
  while (plan.run > 3 && SharedParts(plan).total > most_shared) plan.run -= 2;
  plan.key = key;
  launcher.occupy(plan, tuning.threads, tuning.registers);
}

/// The kernel of this plan serves all stored types.
Plan merge_plan(const Launcher& launcher, const Plan& main) {
  Plan plan{.step = Step::merge_carries,
            .recipe = main.recipe,
            .real = main.real,
            .width = main.width,
            .run = carry_run};
  plan.warps = launcher.tuning.merge_threads / warp_size;
  return plan;
}

Plan finish_plan(const Launcher& launcher, Plan plan) {
  plan.step = Step::finish_carries;
  plan.key = Type::absent;
  plan.run = launcher.tuning.finish_run;
  launcher.occupy(plan, launcher.tuning.finish_threads, plan.real == Type::f32 ? 48 : 96);
  return plan;
}

void mark_offsets(const Launcher& launcher, SegmentArguments& arguments, Scratch& scratch) {
  const Keys& keys = arguments.keys;
  const Coordinate& offsets = keys.coordinates[keys.count - 1];
  const Index bytes = pack_bytes + 4 * bitmap_words(keys.entries);
  char* const spoiled = take(scratch, bytes, 1);
  arguments.spoiled = spoiled;
  arguments.groups.ends = spoiled + pack_bytes;
  if (scratch.is_dry()) return;

  launcher.clear(spoiled, bytes);
  const Plan plan{.step = Step::mark_offsets, .key = integer_type(offsets.wide)};
  const Index batches = keys.entries / keys.per_batch;
  launcher.launch(plan, ceil_divide(batches * (offsets.size + 1), plan.threads()),
                  OffsetArguments{0, offsets, batches, keys.per_batch,
                                  make_divider(offsets.size + 1), arguments.groups.ends, spoiled});
}

/// Tells the kernel where segments end.
void find_ends(const Launcher& launcher, const sparse::Grouping& segments, Plan& plan,
               SegmentArguments& arguments, Scratch& scratch) {
  const std::span coordinates(segments.keys.coordinates, segments.keys.count);
  if (segments.groups != nullptr) {
    const GroupLayout layout(segments.keys);
    plan.order = layout.order_type;
    arguments.groups = layout.at(segments.groups);
  } else if (coordinates.back().kind == Coordinate::Kind::compressed) {
    mark_offsets(launcher, arguments, scratch);
  } else {
    plan.key = integer_type(std::ranges::any_of(coordinates, &Coordinate::wide));
  }
}

}  // namespace

void run_segments(const Launcher& launcher, const sparse::SegmentProblem& problem,
                  Scratch scratch) {
  Plan plan{.step = Step::segments};
  SegmentArguments arguments{0, describe_values(problem, plan), {}, {}, {}, problem.segments.keys};
  const ValueArguments& values = arguments.values;
  find_ends(launcher, problem.segments, plan, arguments, scratch);
  choose_tile(launcher, arguments.keys, plan);

  const Plan merging = merge_plan(launcher, plan);
  const Index tiles = ceil_divide(values.entries, plan.tile());
  FinishArguments finish{.first_block = 0,
                         .values = values,
                         .order = arguments.groups.order,
                         .tile = plan.tile(),
                         .merge_shift = std::countr_zero(static_cast<unsigned>(merging.tile())),
                         .level_count = 0,
                         .levels = {}};
  for (Index below = tiles; below > 1; below = ceil_divide(2 * below, merging.tile())) {
    finish.levels[finish.level_count++] = {
        take(scratch, 2 * below * values.bundles, plan.width * plan.state_bytes()),
        take(scratch, below, sizeof(Span)), 2 * below};
  }
  if (scratch.is_dry()) return;

  arguments.carries = finish.levels[0];
  launcher.launch(plan, tiles * values.bundles, arguments);
  if (tiles == 1) return;
  for (int index = 0; index < finish.level_count; ++index) {
    const Level& level = finish.levels[index];
    launcher.launch(merging, ceil_divide(level.slots, merging.tile()) * values.bundles,
                    MergeArguments{0, values.bundles, values.by_bundles, values.narrow, values.wide,
                                   level, finish.levels[index + 1]});
  }
  launcher.launch(finish_plan(launcher, plan), tiles * values.bundles, finish);
}

}  // namespace softlight::cuda::segmented
