#include "cuda/backend.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "cuda/jit/stand_in.hpp"
#include "cuda/planner.hpp"
#include "cuda/runner.hpp"

namespace softlight::cuda {
namespace {

constexpr int max_devices = 256;

}  // namespace

// Runners are never destroyed: a captured graph may launch their kernels until the process ends.
Runner& runner_for(const Context& context) {
  const int index = context.device.index;
  static std::array<std::atomic<Runner*>, max_devices> runners{};
  if (index < 0 || index >= max_devices) {
    if (Runner* stand_in = jit::stand_in_runner(index)) return *stand_in;
    throw Error(ErrorKind::value, "device index is " + std::to_string(index) + "; 0 to " +
                                      std::to_string(max_devices - 1) + " are allowed");
  }
  Runner* runner = runners[index].load(std::memory_order_acquire);
  if (runner != nullptr) return *runner;
  auto fresh = std::make_unique<Runner>(system_gpu(index));
  return runners[index].compare_exchange_strong(runner, fresh.get()) ? *fresh.release() : *runner;
}

Registry& registry_for(const Context& context) { return runner_for(context).registry(); }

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
