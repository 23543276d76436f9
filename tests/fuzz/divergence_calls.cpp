// A divergence and then its backward call, or both in one pass.
#include "fuzz/calls.hpp"
#include "fuzz/scores.hpp"
#include "softlight/divergence.h"

namespace softlight::fuzz {

void call_divergence(Choices& choices, Arena& arena) {
  Scores scores(choices, arena, true);
  scores.keep_only_scores();
  const sl_divergence divergence = choices.constant(choices.below(2));
  const bool in_one_pass = choices.one_in(3);
  sl_divergence_options options = SL_DIVERGENCE_OPTIONS_INIT;
  options.scores = scores.options_for(false, false);
  if (choices.one_in(4)) {
    options.target =
        arena.keep(sl_target_scores{choices.number({1, 0.3, -2, 0}), choices.number({0, 5})});
  }
  if (divergence == SL_JS || choices.spoils()) options.beta = choices.number({0.5, 0.1, 0, 1});
  if (divergence == SL_KL || choices.spoils()) options.reverse = choices.one_in(2);
  options.reduction = choices.constant(
      in_one_pass ? choices.pick({SL_REDUCTION_NONE, SL_REDUCTION_SUM}) : choices.below(3));
  if (choices.one_in(3)) options.row_mask = arena.input(SL_BOOLEAN, scores.per_row());
  choices.resize(options);
  const sl_context* context = any_context(choices, arena);

  sl_divergence_arrays arrays = SL_DIVERGENCE_ARRAYS_INIT;
  arrays.logits = arena.input(scores.dtype, scores.shape);
  arrays.target_logits = arena.input(scores.any_type(), scores.shape);
  arrays.out = arena.output(scores.any_type(),
                            options.reduction == SL_REDUCTION_NONE ? scores.per_row() : Shape{});
  std::int64_t count = 1;
  arena.check("sl_divergence_state_size",
              [&] { return sl_divergence_state_size(arrays.logits, &options, &count); });
  if (in_one_pass ? choices.spoils() : !choices.one_in(6))
    arrays.state = arena.dense_output(SL_F64, {count});
  if (!in_one_pass) {
    // Without it here, the backward call gets a state that holds anything at all.
    const sl_view* state = choices.one_in(4) ? nullptr : arrays.state;
    const bool is_js = divergence == SL_JS;
    arena.check(is_js ? "sl_js_divergence" : "sl_kl_divergence", [&] {
      return (is_js ? sl_js_divergence : sl_kl_divergence)(arrays.logits, arrays.target_logits,
                                                           arrays.out, state, &options, context);
    });
    if (!choices.spoils()) arrays.out = nullptr;
  }

  const bool is_single = options.reduction == SL_REDUCTION_MEAN || choices.one_in(3);
  arrays.grad = arena.input(scores.any_type(), is_single ? Shape{} : scores.per_row());
  const auto gradient_of = [&](const sl_view* input) {
    return choices.one_in(3) ? arena.in_place(input)
                             : arena.output(scores.any_type(), scores.shape);
  };
  const int wanted = choices.below(3);
  if (wanted != 2) arrays.dx = gradient_of(arrays.logits);
  if (wanted != 0) arrays.target_dx = gradient_of(arrays.target_logits);
  choices.resize(arrays);
  std::size_t size = 0;
  arena.check("sl_divergence_workspace_size", [&] {
    return sl_divergence_workspace_size(divergence, &arrays, &options, context, &size);
  });
  arena.check(in_one_pass ? "sl_run_divergence in one pass" : "sl_run_divergence backward",
              [&] { return sl_run_divergence(divergence, &arrays, &options, context); });
}

}  // namespace softlight::fuzz
