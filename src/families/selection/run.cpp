// The entry point of selection.hpp: it checks a call, and hands it to the back end of its device.
#include "core/checks.hpp"
#include "cpu/settings.hpp"
#include "cuda/backend.hpp"
#include "cuda/runner.hpp"
#include "families/selection/call.hpp"

namespace softlight {

void run_selection(Selection selection, const SelectionArrays& arrays,
                   const SelectionOptions& options, const Context& context) {
  check_context(context);
  const SelectionCall call(selection, arrays, options);
  if (call.rows.rows == 0) return;
  if (on_gpu(context)) return cuda::run(call, cuda::runner_for(context).registry(), context.stream);
  cpu::run(call, context, cpu::chosen_instruction_set());
}

}  // namespace softlight
