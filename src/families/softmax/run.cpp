// Checks a call and hands it to the back end of its device.
#include <algorithm>
#include <memory>
#include <string>

#include "core/dropout.hpp"
#include "core/steps.hpp"
#include "core/workspace.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "cuda/recent.hpp"
#include "families/loss/call.hpp"
#include "families/loss/rows.hpp"
#include "softlight/softlight.hpp"

namespace softlight {
namespace {

/// A GPU needs a few waves of rows at once. A CPU gains if the terms stay in its cache.
constexpr std::int64_t gpu_least_terms = std::int64_t{1} << 23;
constexpr std::int64_t cpu_least_terms = std::int64_t{1} << 18;

bool on_gpu(const Context& context) { return context.device.kind == Device::Kind::cuda; }

std::int64_t least_terms(const Context& context) {
  return on_gpu(context) ? gpu_least_terms : cpu_least_terms;
}

void run_step(const Problem& problem, const Context& context) {
  if (on_gpu(context)) return cuda::run(problem, context);
  for (std::int64_t turn = 0; turn < problem.turns.size; ++turn) {
    cpu::run(one_turn(problem, turn), context);
  }
}

void run_step(const LossCall::Step& step, const Context& context) {
  if (const auto* problem = std::get_if<Problem>(&step)) return run_step(*problem, context);
  const auto& rows = std::get<ops::LossRows>(step);
  if (on_gpu(context)) return cuda::run(rows, cuda::registry_for(context), context.stream);
  cpu::run(rows, context);
}

const Problem* problem_of(const Problem& step) { return &step; }
const Problem* problem_of(const LossCall::Step& step) { return std::get_if<Problem>(&step); }

auto steps_of(const Steps& call, void* scratch) { return call.problems(scratch); }
auto steps_of(const LossCall& call, void* scratch) { return call.steps(scratch); }

/// The call's scratch memory, and then what its steps need. They run in order, so they share that.
template <class Call>
std::size_t workspace_of(const Call& call, const Context& context) {
  if (!on_gpu(context)) return 0;
  alignas(16) static char never_touched;
  std::size_t most = 0;
  for (const auto& step : steps_of(call, &never_touched)) {
    const Problem* problem = problem_of(step);
    if (problem != nullptr) most = std::max(most, cuda::workspace_size(*problem, context));
  }
  return call.scratch_bytes() + most;
}

/// The workspace is asked for once, and a step's plan depends on its addresses; so on a GPU the
/// steps are worked out twice.
template <class Call>
void run_steps(const Call& call, Context context) {
  const std::size_t scratch_bytes = call.scratch_bytes();
  std::unique_ptr<char[]> owned;
  char* scratch = nullptr;
  if (on_gpu(context)) {
    const std::size_t size = workspace_of(call, context);
    scratch = static_cast<char*>(obtain(context.workspace, size));
    context.workspace = {scratch + scratch_bytes, size - scratch_bytes};
  } else {
    owned.reset(new (std::nothrow) char[scratch_bytes]);
    scratch = owned.get();
    if (scratch == nullptr) {
      throw Error(ErrorKind::memory, "could not allocate " + std::to_string(scratch_bytes) +
                                         " bytes of scratch memory");
    }
  }
  for (const auto& step : steps_of(call, scratch)) run_step(step, context);
}

void run_dense(Operation operation, const Arrays& arrays, const Options& options,
               const Shard* shard, const Context& context) {
  check_context(context);
  if (on_gpu(context) && shard == nullptr) {
    thread_local cuda::RecentCalls recent(cuda::runner_for);
    if (recent.run(operation, arrays, options, context)) return;
  }
  Problem problem = describe(operation, arrays, options, shard);
  if (Steps::are_needed(problem)) return run_steps(Steps(problem, least_terms(context)), context);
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
  if (Steps::are_needed(problem)) return workspace_of(Steps(problem, gpu_least_terms), context);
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

void run_loss(Loss loss, const LossArrays& arrays, const LossOptions& options,
              const Context& context) {
  check_context(context);
  const LossCall call(loss, arrays, options, least_terms(context));
  if (!on_gpu(context)) call.check_classes();
  run_steps(call, context);
}

std::size_t loss_workspace_size(Loss loss, const LossArrays& arrays, const LossOptions& options,
                                const Context& context) {
  check_context(context);
  return workspace_of(LossCall(loss, arrays, options, least_terms(context)), context);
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
