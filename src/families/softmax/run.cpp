// The entry points of softlight.hpp and shard.hpp: they check a call, and hand it to the engine of
// its device.
#include "core/checks.hpp"
#include "core/dropout.hpp"
#include "core/summed_gradients.hpp"
#include "cuda/recent.hpp"
#include "families/engine.hpp"
#include "softlight/softlight.hpp"

namespace softlight {
namespace {

auto summing_steps(const Problem& call, const Context& context) {
  return [sums = SummedGradients(call, least_terms(context)),
          engine = Engine(context)](Scratch scratch) mutable {
    void* terms = scratch.take(sums.scratch_bytes());
    sums.for_each_step(terms, [&](const Problem& step) { engine.run(step, scratch); });
  };
}

void run_dense(Operation operation, const Arrays& arrays, const Options& options,
               const Shard* shard, const Context& context) {
  check_context(context);
  if (on_gpu(context) && shard == nullptr) {
    thread_local cuda::RecentCalls recent(cuda::runner_for);
    if (recent.run(operation, arrays, options, context)) return;
  }
  Problem problem = describe(operation, arrays, options, shard);
  if (SummedGradients::are_needed(problem))
    return run_in_workspace(summing_steps(problem, context), context);
  simplify(problem);
  if (problem.rows == 0) return;
  if (on_gpu(context)) return cuda::run(problem, context);
  cpu::run(problem, context);
}

std::size_t dense_workspace(Operation operation, const Arrays& arrays, const Options& options,
                            const Shard* shard, const Context& context) {
  check_context(context);
  Problem problem = describe(operation, arrays, options, shard);
  if (!on_gpu(context)) return 0;
  if (SummedGradients::are_needed(problem))
    return measure_workspace(summing_steps(problem, context));
  simplify(problem);
  return problem.rows == 0 ? 0 : cuda::workspace_size(problem, context);
}

}  // namespace

void run(Operation operation, const Arrays& arrays, const Options& options,
         const Context& context) {
  run_dense(operation, arrays, options, nullptr, context);
}

std::size_t workspace_size(Operation operation, const Arrays& arrays, const Options& options,
                           const Context& context) {
  return dense_workspace(operation, arrays, options, nullptr, context);
}

void run_sharded(Operation operation, const Arrays& arrays, const Options& options,
                 const Shard& shard, const Context& context) {
  run_dense(operation, arrays, options, &shard, context);
}

std::size_t sharded_workspace_size(Operation operation, const Arrays& arrays,
                                   const Options& options, const Shard& shard,
                                   const Context& context) {
  return dense_workspace(operation, arrays, options, &shard, context);
}

void dropout_mask(const Dims& shape, double dropout, const Seed& seed, const View& out,
                  const Context& context) {
  check_context(context);
  const MaskProblem problem = make_mask_problem(shape, dropout, seed, out);
  if (problem.elements == 0) return;
  if (on_gpu(context)) return cuda::draw_mask(problem, context);
  cpu::draw_mask(problem, context);
}

}  // namespace softlight
