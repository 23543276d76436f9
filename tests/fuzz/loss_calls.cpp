// A loss, on whole rows or on a shard, and then its backward call; or both in one pass.
#include "fuzz/calls.hpp"
#include "fuzz/scores.hpp"
#include "softlight/loss.h"

namespace softlight::fuzz {
namespace {

void call_in_one_pass(Choices& choices, Arena& arena, Scores& scores, const sl_loss_arrays& inputs,
                      sl_loss_options options, const sl_context* context) {
  if (options.reduction == SL_REDUCTION_MEAN && !choices.spoils())
    options.reduction = SL_REDUCTION_SUM;
  sl_options* all = arena.keep(*scores.options_for(true, choices.one_in(4)));
  if (choices.one_in(4)) all->lse = arena.output(scores.any_type(), scores.per_row());
  options.scores = all;
  const bool is_summed = options.reduction != SL_REDUCTION_NONE;
  const sl_view* out = arena.output(scores.any_type(), is_summed ? Shape{} : scores.per_row());
  const sl_view* grad =
      arena.input(scores.any_type(), choices.one_in(3) ? Shape{} : scores.per_row());
  const sl_view* dx = choices.one_in(2) ? arena.in_place(inputs.logits)
                                        : arena.output(scores.any_type(), scores.shape);
  const sl_loss_options* given = choices.one_in(16) ? nullptr : &options;
  arena.check("sl_cross_entropy_with_gradient", [&] {
    return sl_cross_entropy_with_gradient(grad, inputs.logits, inputs.target, out, dx, given,
                                          context);
  });
}

}  // namespace

void call_loss(Choices& choices, Arena& arena) {
  Scores scores(choices, arena, true);
  sl_shard shard = SL_SHARD_INIT;
  sl_loss_options options = SL_LOSS_OPTIONS_INIT;
  if (choices.one_in(3)) options.shard = &(shard = scores.cut());
  const int kind = choices.below(2);
  const bool is_cross_entropy = (kind == SL_CROSS_ENTROPY) != choices.spoils();
  options.ignore_index = choices.integer(choices.pick({-100, 0}));
  Shape classes = scores.per_row();
  Shape results = classes;
  if (is_cross_entropy) {
    if (choices.one_in(3)) options.weight = arena.input(scores.any_type(), {scores.total});
    options.label_smoothing = choices.number({0, 0, 0.1, 1});
    options.z_loss = choices.number({0, 0, 0.01});
    options.reduction = choices.constant(choices.below(3));
    if (options.reduction != SL_REDUCTION_NONE) results = {};
  } else {
    options.entropy = choices.one_in(2);
    if (choices.one_in(2)) {
      classes = scores.shape;
      classes[scores.axis] = choices.pick({2, 0, 5});
      results = classes;
    }
  }
  if (choices.one_in(3)) options.row_mask = arena.input(SL_BOOLEAN, scores.per_row());
  choices.resize(options);

  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  arrays.logits = arena.input(scores.dtype, scores.shape);
  const bool is_rare = choices.one_in(4);
  if (is_cross_entropy && is_rare) {
    arrays.target = arena.input(scores.any_type(), scores.shape);
  } else if (options.entropy == 0 || !is_rare) {
    arrays.target = arena.input(choices.pick({SL_I64, SL_I32}), classes, [&](std::int64_t place) {
      const bool is_ignored = place % 4 == 2 || scores.total == 0;
      return static_cast<double>(is_ignored ? options.ignore_index % 1000
                                            : place * 7 % scores.total);
    });
  }
  choices.resize(arrays);
  const sl_context* context = any_context(choices, arena);
  if (is_cross_entropy && (options.shard == nullptr ? choices.one_in(3) : choices.spoils()))
    return call_in_one_pass(choices, arena, scores, arrays, options, context);
  const bool has_lse = choices.one_in(4);
  options.scores = scores.options_for(false, has_lse);
  std::int64_t count = 1;
  arena.check("sl_loss_state_size",
              [&] { return sl_loss_state_size(kind, &arrays, &options, &count); });
  const sl_view* state = arena.dense_output(SL_F64, {count});

  sl_loss loss = choices.constant(kind);
  const auto run = [&](const char* name) {
    std::size_t size = 0;
    arena.check("sl_loss_workspace_size",
                [&] { return sl_loss_workspace_size(loss, &arrays, &options, context, &size); });
    return arena.check(name, [&] { return sl_run_loss(loss, &arrays, &options, context); });
  };
  if (arrays.target != nullptr) arrays.out = arena.output(scores.any_type(), results);
  if (options.entropy != 0) arrays.entropy = arena.output(scores.any_type(), scores.per_row());
  // Without it here, the backward call gets a state that holds anything at all.
  if (!choices.one_in(4)) arrays.state = state;
  if (options.shard == nullptr) {
    run("sl_run_loss");
  } else {
    run_both_steps(choices, arena, shard, count, [&] { return run("sl_run_loss on a shard"); });
  }

  loss = kind + SL_CROSS_ENTROPY_BACKWARD;
  options.scores = scores.options_for(true, has_lse);
  if (!choices.spoils()) arrays.out = arrays.entropy = nullptr;
  arrays.state = state;
  if (arrays.target != nullptr && !choices.one_in(8))
    arrays.grad = arena.input(scores.any_type(), results);
  if (options.entropy != 0) arrays.grad_entropy = arena.input(scores.any_type(), scores.per_row());
  arrays.dx = choices.one_in(4) ? arena.in_place(arrays.logits)
                                : arena.output(scores.any_type(), scores.shape);
  run("sl_run_loss backward");
}

}  // namespace softlight::fuzz
