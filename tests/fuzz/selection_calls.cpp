// A draw, or another selection and then its backward call.
#include <algorithm>

#include "fuzz/calls.hpp"
#include "fuzz/scores.hpp"
#include "softlight/selection.h"

namespace softlight::fuzz {
namespace {

int any_integer(Choices& choices) { return choices.pick({SL_I64, SL_I32}); }

Shape with_classes(Shape shape, const Scores& scores, std::int64_t count) {
  shape[scores.axis] = count;
  return shape;
}

void choose_cut(Choices& choices, Arena& arena, Scores& scores, sl_selection_options& options) {
  const auto shares = [&] {
    return arena.input(scores.any_type(), scores.per_row(), [](std::int64_t row) {
      return static_cast<double>((row * 5 + 7) % 11) / 9;
    });
  };
  if (choices.one_in(3)) {
    options.top_k = choices.integer(choices.pick({2, 1, 5, 40, 1500}));
  } else if (choices.one_in(3)) {
    options.row_top_k = arena.input(any_integer(choices), scores.per_row());
  }
  if (choices.one_in(3)) {
    options.top_p = choices.number({0.9, 0.3, 1 - 0x1p-53, 1e-300});
  } else if (choices.one_in(3)) {
    options.row_top_p = shares();
  }
  if (choices.one_in(4)) {
    options.min_p = choices.number({0.05, 1, 1e-30});
  } else if (choices.one_in(4)) {
    options.row_min_p = shares();
  }
}

sl_seed any_seed(Choices& choices, Arena& arena, const Scores& scores) {
  if (!choices.one_in(2)) return {arena.keep(sl_philox{choices.byte(), choices.byte()}), nullptr};
  Shape shape = scores.shape;
  shape.erase(shape.begin() + scores.axis);
  shape.push_back(2);
  return {nullptr, arena.input(SL_I64, choices.one_in(3) ? Shape{2} : shape)};
}

void call_forward(Choices& choices, Arena& arena, sl_selection selection,
                  const sl_selection_arrays& arrays, const sl_selection_options* options,
                  const sl_context* context) {
  if (!choices.one_in(3)) {
    arena.check("sl_run_selection forward",
                [&] { return sl_run_selection(selection, &arrays, options, context); });
  } else if (selection == SL_SAMPLE) {
    arena.check("sl_sample",
                [&] { return sl_sample(arrays.logits, arrays.indices, options, context); });
  } else if (selection == SL_TOPK_SOFTMAX) {
    arena.check("sl_topk_softmax", [&] {
      return sl_topk_softmax(arrays.logits, arrays.out, arrays.indices, options, context);
    });
  } else {
    arena.check("sl_truncated_softmax",
                [&] { return sl_truncated_softmax(arrays.logits, arrays.out, options, context); });
  }
}

}  // namespace

void call_selection(Choices& choices, Arena& arena) {
  Scores scores(choices, arena, true);
  scores.keep_only_scores();
  const std::int64_t width = scores.shape[scores.axis];
  if (choices.one_in(4)) {
    scores.options.mask =
        arena.input(SL_I32, with_classes(scores.broadcast(), scores, (width + 31) / 32));
  }
  const sl_selection selection = choices.constant(choices.below(3));
  const bool samples = selection == SL_SAMPLE;
  const bool is_topk = selection == SL_TOPK_SOFTMAX;
  const auto wants = [&](bool fits) { return fits ? choices.one_in(2) : choices.spoils(); };
  sl_selection_options options = SL_SELECTION_OPTIONS_INIT;
  options.scores = scores.options_for(false, false);
  if (!is_topk || choices.spoils()) choose_cut(choices, arena, scores, options);
  if (samples != choices.spoils()) options.seed = any_seed(choices, arena, scores);
  options.log = wants(!samples);
  options.renormalize = wants(is_topk);
  options.log_prob = choices.integer(wants(samples));
  choices.resize(options);
  const sl_context* context = any_context(choices, arena);

  const std::int64_t k = std::min<std::int64_t>(width, choices.pick({2, 1, 8, 33, 1024}));
  const Shape results =
      samples ? scores.per_row() : with_classes(scores.shape, scores, is_topk ? k : width);
  sl_selection_arrays arrays = SL_SELECTION_ARRAYS_INIT;
  arrays.logits = arena.input(scores.dtype, scores.shape);
  const auto like_logits = [&] {
    return choices.one_in(3) ? arena.in_place(arrays.logits)
                             : arena.output(scores.any_type(), scores.shape);
  };
  if ((samples || is_topk) != choices.spoils())
    arrays.indices = arena.output(any_integer(choices), results);
  arrays.out = samples || is_topk ? arena.output(scores.any_type(), results) : like_logits();
  if (wants(is_topk)) arrays.lse = arena.output(scores.any_type(), scores.per_row());
  std::int64_t count = 1;
  arena.check("sl_selection_state_size",
              [&] { return sl_selection_state_size(arrays.logits, &options, &count); });
  if (!samples || choices.spoils()) arrays.state = arena.dense_output(SL_F64, {count});
  choices.resize(arrays);
  // After a shorthand or a refusal, the backward call gets a state that holds anything at all.
  call_forward(choices, arena, selection, arrays, &options, context);
  if (samples) return;

  if (is_topk && choices.one_in(3)) arrays.indices = arena.input(any_integer(choices), results);
  if (!choices.spoils()) arrays.out = arrays.lse = nullptr;
  if (!choices.one_in(6)) arrays.grad = arena.input(scores.any_type(), results);
  if (wants(is_topk)) arrays.grad_lse = arena.input(scores.any_type(), scores.per_row());
  arrays.dx = like_logits();
  const sl_selection backward = is_topk ? SL_TOPK_SOFTMAX_BACKWARD : SL_TRUNCATED_SOFTMAX_BACKWARD;
  arena.check("sl_run_selection backward",
              [&] { return sl_run_selection(backward, &arrays, &options, context); });
}

}  // namespace softlight::fuzz
