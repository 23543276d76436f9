// libFuzzer's entry point: one input is one call, or a few that belong together.
#include "fuzz/calls.hpp"

namespace softlight::fuzz {
namespace {

void run_in_two(void* /*user*/, std::int64_t count, void (*body)(void*, std::int64_t, std::int64_t),
                void* task) {
  if (count / 2 < count) body(task, count / 2, count);
  if (count / 2 > 0) body(task, 0, count / 2);
}

}  // namespace

int any_float(Choices& choices) { return choices.pick({SL_F32, SL_BF16, SL_F64, SL_F16}); }

const sl_context* any_context(Choices& choices, Arena& arena) {
  if (!choices.one_in(2)) return nullptr;
  sl_context context = SL_CONTEXT_INIT;
  if (choices.spoils()) context.device.kind = choices.pick({-1, 2});
  context.device.index = choices.constant(0);
  context.threads = choices.constant(choices.below(4));
  if (choices.one_in(2)) context.parallel_for.run = run_in_two;
  choices.resize(context);
  return arena.keep(context);
}

}  // namespace softlight::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace softlight::fuzz;  // NOLINT(google-build-using-namespace)
  Choices choices({bytes, size});
  Arena arena(choices);
  choices.pick({call_dense, call_dense, call_loss, call_loss, call_sparse, call_sparse,
                call_sharded, call_dropout_mask, call_divergence, call_selection, call_selection})(
      choices, arena);
  return 0;
}
