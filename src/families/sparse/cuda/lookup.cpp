#include "families/sparse/cuda/lookup.hpp"

#include <algorithm>

#include "families/sparse/cuda/lanes.hpp"
#include "families/sparse/cuda/segments.hpp"
#include "families/sparse/cuda/sort.hpp"

namespace softlight::cuda::segmented {
namespace {

/// Makes `operand` a contiguous array of f64.
void point_at(sparse::Values& values, ops::Operand operand, char* data) {
  values.buffers[operand] = {.data = data, .dtype = DType::f64, .present = true};
  values.entry_stride[operand] = values.lane_count;
  Index stride = 1;
  for (Axis& axis : values.lanes) {
    axis.stride[operand] = stride;
    stride *= axis.size;
  }
}

/// Gives each entry of `from` the sum over its key, in a way that many duplicates cannot stall, and
/// makes those sums the source.
void sum_duplicates(const Launcher& launcher, const sparse::Grouping& from, sparse::Values& values,
                    Scratch& scratch) {
  char* const sums = take(scratch, from.keys.entries * values.lane_count, sizeof(double));
  sparse::SegmentProblem summing{from, values, {ops::Formula::sum}, DType::f64, {1, 1, 1, 0}};
  point_at(summing.values, ops::out, sums);
  run_segments(launcher, summing, scratch);
  point_at(values, ops::source, sums);
}

template <class Arguments>
void launch_for_entries(const Launcher& launcher, const Plan& plan, Arguments& arguments) {
  const ValueArguments& values = arguments.values;
  launcher.launch(plan, ceil_divide(values.entries, plan.tile()) * values.bundles, arguments);
}

}  // namespace

void run_match(const Launcher& launcher, const sparse::MatchProblem& problem, Scratch scratch) {
  const sparse::Grouping& from = problem.from;
  sparse::Values values = problem.values;
  Plan plan{.step = Step::match};
  const bool grouped = from.groups != nullptr && from.keys.entries > 0;
  if (grouped) sum_duplicates(launcher, from, values, scratch);
  if (scratch.is_dry()) return;

  MatchArguments arguments{
      0,
      describe_values(values, problem.to.entries, plan),
      cut_into_words(problem.to),
      cut_into_words(from.keys),
      nullptr,
      static_cast<double>(from.keys.entries) / static_cast<double>(problem.to.entries)};
  if (grouped) {
    const GroupLayout layout(from.keys);
    plan.order = layout.order_type;
    arguments.order = layout.at(from.groups).order;
  }
  launch_for_entries(launcher, plan, arguments);
}

void run_gather(const Launcher& launcher, const sparse::GatherProblem& problem) {
  Plan plan{.step = Step::gather};
  GatherArguments arguments{
      0, describe_values(problem.values, problem.to.entries, plan), problem.to, {}};
  std::ranges::transform(problem.strides, arguments.strides,
                         [&](Index stride) { return stride * size_of(plan.type[ops::source]); });
  launch_for_entries(launcher, plan, arguments);
}

void run_distinct(const Launcher& launcher, const sparse::DistinctProblem& problem,
                  Scratch scratch) {
  const Keys& keys = problem.from.keys;
  char* const count = reinterpret_cast<char*>(problem.count);
  if (keys.entries == 0) {
    if (!scratch.is_dry()) scan_rows(launcher, count, 1, 0);  // the total of nothing
    return;
  }
  const GroupLayout layout(keys);
  const Plan listing{.step = Step::list_groups, .order = layout.order_type};
  const Index tiles = ceil_divide(keys.entries, 32 * listing.threads());
  char* const counts = take(scratch, tiles + 1, 8);
  if (scratch.is_dry()) return;

  const bool wide = problem.indices.dtype == DType::i64;
  const int size = size_of(integer_type(wide));
  ListArguments arguments{.first_block = 0,
                          .keys = keys,
                          .groups = layout.at(problem.from.groups),
                          .counts = counts,
                          .tiles = tiles,
                          .indices = static_cast<char*>(problem.indices.data),
                          .axis_stride = problem.axis_stride * size,
                          .entry_stride = problem.entry_stride * size,
                          .wide = wide,
                          .count = count};
  launcher.launch({.step = Step::count_groups}, tiles, arguments);
  scan_rows(launcher, counts, 1, tiles);
  launcher.launch(listing, tiles, arguments);
}

}  // namespace softlight::cuda::segmented
