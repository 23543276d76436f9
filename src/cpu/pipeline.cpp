#include "cpu/pipeline.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "core/integers.hpp"
#include "cpu/scratch.hpp"
#include "cpu/worker.hpp"

namespace softlight::cpu {
namespace {

bool adjusts(const Problem& problem) {
  return problem.recipe.reads_scores() &&
         (problem.has(ops::bias) || problem.coefficients.gain != 1);
}

/// Whether each row has a bias of its own that must go through a buffer.
bool copies_biases(const Job& job) {
  return job.problem.batch[0].stride[ops::bias] != 0 && !job.access.is_direct(ops::bias, {});
}

/// Tiles would round these rows differently, so this choice must not depend on addresses.
bool takes_long_rows(const Problem& problem) {
  return !problem.batch_invariant && problem.batch[0].size >= tuning::least_piped_long_rows &&
         problem.width <= tuning::most_piped_row_bytes / size_of(problem.real) &&
         !(problem.recipe.reads_scores() && outgrows_caches(problem));
}

bool streams(const Job& job) {
  if (!job.access.suits_streaming()) return false;
  const Problem& problem = job.problem;
  const auto address = reinterpret_cast<std::uintptr_t>(problem.buffers[ops::out].data);
  const auto keeps_alignment = [&](const Axis& axis) {
    return axis.stride[ops::out] % (stream_piece_bytes / size_of(problem.real)) == 0;
  };
  return address % stream_piece_bytes == 0 && problem.width % job.kernels.lanes == 0 &&
         std::ranges::all_of(problem.batch, keeps_alignment);
}

/// The distance to the same position in a later row. Unsigned, so that a bad guess only wraps.
std::uintptr_t ahead_bytes(const Problem& problem, ops::Operand operand, std::int64_t bytes) {
  const std::int64_t stride = problem.batch[0].stride[operand];
  if (stride == problem.width) return bytes;
  const std::int64_t size = size_of(problem.buffers[operand].dtype);
  return static_cast<std::uintptr_t>(stride) * size * ceil_divide(bytes, problem.width * size);
}

void plan_fetches(const Job& job, PipelineArguments& arguments) {
  const std::int64_t in = job.has_distant_cache ? tuning::distant_ahead_bytes : tuning::ahead_bytes;
  // Short rows have no streaming to fall back on when the output outgrows the caches.
  const std::int64_t out = job.has_distant_cache || !job.along() ? tuning::out_ahead_bytes : 0;
  arguments.source_ahead_bytes = ahead_bytes(job.problem, ops::source, in);
  arguments.grad_ahead_bytes = ahead_bytes(job.problem, ops::grad, in);
  arguments.out_ahead_bytes = ahead_bytes(job.problem, ops::out, out);
  arguments.has_distant_cache = job.has_distant_cache;
}

/// Rows with gaps between them are left to tiles, since a pipeline would prefetch the wrong places.
Pipeline choose_for_short_rows(const Job& job) {
  const Problem& problem = job.problem;
  const Axis& rows = problem.batch[0];
  const bool fills_squares =
      problem.width >= stream_piece_bytes / size_of(problem.real) && rows.size >= job.kernels.lanes;
  const bool is_one_run =
      rows.stride[ops::source] == problem.width && rows.stride[ops::out] == problem.width;
  if (job.recipe.short_row_pipeline == nullptr || problem.has(ops::bias) || !fills_squares ||
      !is_one_run) {
    return nullptr;
  }
  return job.recipe.short_row_pipeline(problem.buffers[ops::out].dtype, adjusts(problem));
}

}  // namespace

Pipeline choose_pipeline(const Job& job) {
  const Problem& problem = job.problem;
  const bool has_whole_rows = job.plan.panel_axis == 0 &&
                              (job.plan.tiles == 1 || (job.along() && takes_long_rows(problem)));
  if (job.recipe.pipeline == nullptr || !has_whole_rows || !has_only_simple_options(problem) ||
      !rows_lie_alike(problem) || (copies_biases(job) && job.plan.tiles > 1)) {
    return nullptr;
  }
  if (!job.along()) return choose_for_short_rows(job);
  // Tiles stream at any alignment.
  if (job.plan.tiles == 1 && job.access.streams() && !streams(job)) return nullptr;
  return job.recipe.pipeline(problem.buffers[ops::out].dtype, adjusts(problem), streams(job));
}

void run_pipeline(const Job& job, Pipeline pipeline, std::int64_t first, std::int64_t last) {
  const Problem& problem = job.problem;
  const Access& access = job.access;
  const int lanes = job.kernels.lanes;
  const int real_size = size_of(problem.real);
  const std::int64_t pitch = round_up(problem.width, lanes);
  PipelineArguments arguments{};
  arguments.width = problem.width;
  arguments.batch_rows =
      std::clamp<std::int64_t>(tuning::batch_bytes / real_size / pitch, 1, lanes);
  plan_fetches(job, arguments);

  const std::int64_t panel_bytes = job.plan.panel_rows * pitch * real_size;
  const std::int64_t most_panels =
      copies_biases(job) ? ceil_divide(tuning::piped_bias_bytes, panel_bytes) : last - first;
  Block bias{};
  thread_local Scratch scratch;
  scratch.provide(real_size, [&](Layout& layout) {
    if (!job.along()) {
      arguments.scores = layout.take(3, problem.width * lanes);
      return;
    }
    arguments.maxima = layout.take(1, lanes);
    arguments.states = layout.take(state_fields, lanes);
    arguments.finishes = layout.take(finish_fields, lanes);
    arguments.weights = layout.take(arguments.batch_rows, pitch);
    arguments.scores = layout.take(arguments.batch_rows, pitch);
    bias = copies_biases(job) ? layout.take(most_panels * job.plan.panel_rows, pitch)
                              : Block{layout.take(1, pitch).data, 0};
  });
  if (job.along() && adjusts(problem) && !problem.has(ops::bias)) {
    // Adding -0 changes nothing, not even a -0.
    job.kernels.along.fill({1, problem.width, {}, bias}, {-0.0});
  }

  const Numbers numbers{problem.coefficients};
  for (std::int64_t index = first; index < last;) {
    const Panel panel = access.panel(index, std::min(last - index, most_panels));
    index += ceil_divide(panel.rows, job.plan.panel_rows);
    if (!job.along() && panel.rows < lanes) {  // Too few for a strip.
      Worker(job, true).run_panel(panel);
      continue;
    }
    const Window window{panel, 0, problem.width};
    arguments.rows = panel.rows;
    arguments.source = access.in_place(ops::source, window);
    arguments.grad = access.in_place(ops::grad, window);
    arguments.bias = problem.has(ops::bias) ? access.load(ops::bias, window, bias) : bias;
    if (problem.has(ops::grad_lse)) arguments.grad_lse = access.in_place(ops::grad_lse, window);
    arguments.out = access.in_place(ops::out, window);
    pipeline(arguments, numbers);
  }
  if (access.suits_streaming()) job.kernels.fence();
}

}  // namespace softlight::cpu
