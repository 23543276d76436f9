// The entry points of loss.hpp: they check a call, and hand its steps to the engine of its device.
#include "cpu/settings.hpp"
#include "families/engine.hpp"
#include "families/loss/call.hpp"
#include "families/loss/rows.hpp"

namespace softlight {
namespace {

void run_step(const Problem& problem, Engine& engine, Scratch scratch) {
  engine.run(problem, scratch);
}

void run_step(const ops::LossRows& rows, Engine& engine, Scratch scratch) {
  if (scratch.is_dry()) return;
  if (!on_gpu(engine.context())) return cpu::run(rows, engine.context());
  cuda::run(rows, engine.runner().registry(), engine.context().stream);
}

void run_step(const SummingPass& step, Engine& engine, Scratch scratch) {
  const Context& context = engine.context();
  if (on_gpu(context)) {
    cuda::run(step, engine.plan(step.pass, scratch), engine.runner(), context.stream, scratch);
  } else if (!scratch.is_dry()) {
    cpu::run(step, context, cpu::chosen_instruction_set());
  }
}

auto steps_of(const LossCall& call, const Context& context) {
  return [&call, engine = Engine(context)](Scratch scratch) mutable {
    void* own = scratch.take(call.scratch_bytes());
    call.for_each_step(own, [&](const auto& step) { run_step(step, engine, scratch); });
  };
}

}  // namespace

void run_loss(Loss loss, const LossArrays& arrays, const LossOptions& options,
              const Context& context) {
  check_context(context);
  const LossCall call(loss, arrays, options, least_terms(context));
  if (!on_gpu(context)) call.check_classes(context);
  run_in_workspace(steps_of(call, context), context);
}

std::size_t loss_workspace_size(Loss loss, const LossArrays& arrays, const LossOptions& options,
                                const Context& context) {
  check_context(context);
  const LossCall call(loss, arrays, options, least_terms(context));
  return on_gpu(context) ? measure_workspace(steps_of(call, context)) : 0;
}

}  // namespace softlight
