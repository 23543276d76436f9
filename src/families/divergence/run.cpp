// The entry points of divergence.hpp: they check a call, and hand it to the back end of its device.
#include "core/checks.hpp"
#include "cpu/settings.hpp"
#include "cuda/backend.hpp"
#include "cuda/runner.hpp"
#include "families/divergence/call.hpp"

namespace softlight {
namespace {

auto steps_of(const DivergenceCall& call, const Context& context) {
  return [&call, &registry = cuda::runner_for(context).registry(),
          stream = context.stream](Scratch scratch) { cuda::run(call, registry, stream, scratch); };
}

}  // namespace

void run_divergence(Divergence divergence, const DivergenceArrays& arrays,
                    const DivergenceOptions& options, const Context& context) {
  check_context(context);
  const DivergenceCall call(divergence, arrays, options);
  if (on_gpu(context)) return run_in_workspace(steps_of(call, context), context);
  cpu::run(call, context, cpu::chosen_instruction_set());
}

std::size_t divergence_workspace_size(Divergence divergence, const DivergenceArrays& arrays,
                                      const DivergenceOptions& options, const Context& context) {
  check_context(context);
  const DivergenceCall call(divergence, arrays, options);
  return on_gpu(context) ? measure_workspace(steps_of(call, context)) : 0;
}

}  // namespace softlight
