#include "cuda/backend.hpp"

#include <string>

#include "cuda/jit/stand_in.hpp"
#include "cuda/jit/system_gpu.hpp"
#include "cuda/planner.hpp"
#include "cuda/runner.hpp"

namespace softlight::cuda {
namespace {

constexpr int max_devices = 256;

}  // namespace

Runner& runner_for(const Context& context) {
  const int index = context.device.index;
  if (index >= 0 && index < max_devices) return jit::system_runner(index, context.stream);
  if (Runner* stand_in = jit::stand_in_runner(index)) return *stand_in;
  throw Error(ErrorKind::value, "device index is " + std::to_string(index) + "; 0 to " +
                                    std::to_string(max_devices - 1) + " are allowed");
}

void run(const Problem& problem, const Context& context) {
  Runner& runner = runner_for(context);
  runner.run(problem, make_plan(problem, runner.device()), context);
}

std::size_t workspace_size(const Problem& problem, const Context& context) {
  const Runner& runner = runner_for(context);
  return Runner::workspace_size(problem, make_plan(problem, runner.device()));
}

void draw_mask(const MaskProblem& problem, const Context& context) {
  runner_for(context).draw_mask(problem, context);
}

}  // namespace softlight::cuda
