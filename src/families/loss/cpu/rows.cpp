#include <atomic>
#include <vector>

#include "core/checks.hpp"
#include "core/diagnostics.hpp"
#include "cpu/backend.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel_for.hpp"
#include "cpu/total.hpp"
#include "families/loss/cpu/host_row.hpp"
#include "families/loss/cpu/many_picks.hpp"
#include "families/loss/rows.hpp"

namespace softlight::cpu {
namespace {

using ops::LossRows;
using ops::RowArray;
using ops::Stored;

LossTerms run_row(const LossRows& job, std::int64_t row) {
  if (job.picks.count >= least_vectorised_picks) {
    run_many_picks(job, row);
    return {};
  }
  const HostRow loss(job, row);
  if (!job.recipe.is_backward()) return loss.forward();
  loss.backward();
  return {};
}

/// Throws for the first bad class, if a row that is kept has one.
void refuse_stray(const LossRows& job) {
  const RowArray& classes = job.arrays[LossRows::classes];
  const RowArray& mask = job.arrays[LossRows::row_mask];
  long long offsets[LossRows::array_count];
  for (std::int64_t row = 0; row < job.rows; ++row) {
    job.locate(row, offsets);
    if (mask.data != nullptr && HostMemory::read_integer(mask, offsets[LossRows::row_mask]) == 0)
      continue;
    for (std::int64_t pick = 0; pick < job.picks.count; ++pick) {
      const long long given =
          HostMemory::read_integer(classes, offsets[LossRows::classes] + pick * classes.stride);
      if (given == job.picks.ignore_index || (given >= 0 && given < job.class_count)) continue;
      refuse(job.recipe.cross_entropy ? "target" : "index",
             "holds " + std::to_string(given) + " in row " + std::to_string(row) +
                 "; classes from 0 to " + std::to_string(job.class_count - 1) +
                 " are allowed, and ignore_index, " + std::to_string(job.picks.ignore_index));
    }
  }
}

}  // namespace

void run(const LossRows& job, const Context& context) {
  constexpr std::int64_t elements_as_dear_as_a_row = 64;
  constexpr std::int64_t elements_as_dear_as_a_pick = 4;
  LossTerms only_group;
  auto* sums = reinterpret_cast<LossTerms*>(job.group_sums.data);
  if (sums == nullptr && job.has_total()) sums = &only_group;
  // Without a sum, the results do not depend on how the rows are grouped.
  const std::int64_t groups = sums != nullptr ? count_groups(job.rows) : std::max(job.rows, 1LL);
  const std::int64_t group_rows = (job.rows - 1) / groups + 1;
  const std::int64_t cost =
      std::min(job.rows, 1LL << 40) * elements_as_dear_as_a_row +
      std::min(job.rows * job.picks.count, 1LL << 40) * elements_as_dear_as_a_pick;
  const int threads = count_threads(context, cost, groups);
  if (prints_plans())
    print_plan("cpu", softlight::to_string(job), "threads=" + std::to_string(threads));
  parallel_for(context, threads, groups, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t group = first; group < end; ++group) {
      const LossTerms sum =
          add_up(group * group_rows, std::min<std::int64_t>(job.rows, (group + 1) * group_rows),
                 [&job](std::int64_t row) { return run_row(job, row); });
      if (sums != nullptr) sums[group] = sum;
    }
  });
  if (sums != nullptr) add_groups(job.total, sums, groups);
}

void run(SummingPass step, const Context& context, const InstructionSet& set) {
  std::vector<LossTerms> sums(count_panels(step.pass, set));
  step.pass.buffers[ops::reduction].data = sums.data();
  run(step.pass, context, set);
  add_groups(step.total, sums.data(), std::ssize(sums));
}

void check_classes(const LossRows& job, const Context& context) {
  if (job.picks.count == 0 || job.rows == 0) return;
  constexpr std::int64_t classes_as_dear_as_an_element = 2;
  // A run is a row's picks, or else the fastest axis.
  const RowArray& classes = job.arrays[LossRows::classes];
  const bool along_axis = job.picks.count == 1 && job.axis_count > 0;
  const std::int64_t run_rows = along_axis ? job.axes[0].size : 1;
  const std::int64_t run_length = run_rows * job.picks.count;
  const std::int64_t stride = along_axis ? job.axes[0].stride[LossRows::classes] : classes.stride;
  const LossKernels& kernels = chosen_instruction_set().f64->loss;
  const auto has_stray =
      classes.type == Stored::i32 ? kernels.has_i32_stray : kernels.has_i64_stray;
  const std::int64_t count = job.rows * job.picks.count;
  std::atomic<bool> found = false;
  const int threads = count_threads(context, count / classes_as_dear_as_an_element, count);
  parallel_for(context, threads, count, [&](std::int64_t first, std::int64_t end) {
    long long offsets[LossRows::array_count];
    for (std::int64_t run = first / run_length, at = first % run_length; first < end; ++run) {
      job.locate(run * run_rows, offsets);
      const std::int64_t length = std::min(run_length - at, end - first);
      const Region part =
          HostMemory::region(classes, offsets[LossRows::classes] + at * stride, length, stride);
      if (has_stray(part, job.class_count, job.picks.ignore_index)) found = true;
      first += length;
      at = 0;
    }
  });
  if (found) refuse_stray(job);
}

}  // namespace softlight::cpu
