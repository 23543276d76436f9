#include "families/sparse/cuda/buckets.hpp"

#include <algorithm>
#include <bit>

namespace softlight::cuda::segmented {
namespace {

int log2_above(Index number) { return std::bit_width(static_cast<std::uint64_t>(number - 1)); }

/// Aims at 256 buckets of 256 cells or more: with few of either, a warp's atomics would collide.
int cell_bits(Index segments) { return std::clamp(log2_above(segments) - 8, 8, most_bucket_bits); }

/// The kernel of this plan serves all stored types.
Plan piece_plan(const Launcher& launcher, const Plan& scatter, Step step) {
  Plan plan{.step = step, .recipe = scatter.recipe, .words = scatter.words};
  plan.run = launcher.tuning.piece_run;
  launcher.occupy(plan, launcher.tuning.piece_threads, 40);
  return plan;
}

}  // namespace

bool fits_buckets(const Launcher& launcher, const ScatterArguments& arguments) {
  constexpr Index few_segments = 1 << 13;  // their cells stay in each L1 cache
  constexpr Index most_entries = Index{1} << 30;
  const Index entries = arguments.values.entries;
  return entries >= launcher.tuning.bucket_entries && entries <= most_entries &&
         arguments.segments > few_segments &&
         arguments.segments <= most_buckets << most_bucket_bits;
}

bool takes_buckets(const Launcher& launcher, const Plan& plan, const ScatterArguments& arguments) {
  const int shared = SharedParts(piece_plan(launcher, plan, Step::bucket_sums)).total;
  return plan.width == 1 && plan.real == Type::f32 && fits_buckets(launcher, arguments) &&
         shared <= launcher.registry.device().shared_per_block;
}

void count_buckets(const Launcher& launcher, Type ids, BucketArguments arguments) {
  const Plan plan{.step = Step::count_buckets, .key = ids, .run = 8};
  const Index tiles = ceil_divide(arguments.values.entries, plan.tile());
  const Index at_once = Index{8} * launcher.registry.device().multiprocessors;
  arguments.cell_bits = cell_bits(arguments.segments);
  arguments.rounds = static_cast<int>(ceil_divide(tiles, at_once));
  launcher.launch(plan, ceil_divide(tiles, arguments.rounds), arguments);
}

void add_by_buckets(const Launcher& launcher, const Plan& plan, BucketArguments arguments) {
  const Tuning& tuning = launcher.tuning;
  const Index entries = arguments.values.entries;
  const Index filling = Index{4} * launcher.registry.device().multiprocessors;
  arguments.cell_bits = cell_bits(arguments.segments);
  arguments.piece_bits = std::min(log2_above(ceil_divide(entries, filling)), tuning.piece_bits);

  Plan fill = plan;
  fill.step = Step::fill_buckets;
  fill.run = tuning.fill_run;
  launcher.occupy(fill, tuning.fill_threads, 16 + 4 * fill.run);
  launcher.launch(fill, ceil_divide(entries, fill.tile()), arguments);
  const Index most_pieces =
      (entries >> arguments.piece_bits) + ceil_divide(arguments.segments, 1 << arguments.cell_bits);
  for (const Step step : {Step::bucket_peaks, Step::bucket_sums}) {
    launcher.launch(piece_plan(launcher, plan, step), most_pieces, arguments);
  }
}

}  // namespace softlight::cuda::segmented
