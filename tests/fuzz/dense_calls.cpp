// The operations on whole or sharded dense rows.
#include "fuzz/calls.hpp"
#include "fuzz/scores.hpp"

namespace softlight::fuzz {
namespace {

sl_seed any_seed(Choices& choices, Arena& arena, const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  const int kind = choices.below(4);
  sl_seed seed{};
  if (kind == 0 || choices.spoils())
    seed.philox = arena.keep(sl_philox{choices.byte(), ~std::uint64_t{0} * choices.byte()});
  if (kind == 1) seed.array = arena.input(SL_I64, {2});
  if (kind == 2) seed.array = arena.input(SL_BOOLEAN, shape);
  if (kind == 3) seed.array = arena.input(SL_U8, {(count + 7) / 8});
  return seed;
}

void add_sink_probability(Choices& choices, Arena& arena, Scores& scores, bool backward) {
  sl_options& options = scores.options;
  const bool has_sink = options.sink != nullptr || options.row_sink != nullptr;
  if (!(has_sink && choices.one_in(2)) && !choices.spoils()) return;
  if (backward != choices.spoils()) {
    options.saved_sink_probability = arena.input(scores.any_type(), scores.per_row());
  } else {
    options.sink_probability = arena.output(scores.any_type(), scores.per_row());
  }
}

struct DenseCall {
  DenseCall(Choices& choices, Arena& arena, Scores& scores, bool may_drop) {
    const int chosen = choices.below(8);
    const bool backward = chosen >= SL_SOFTMAX_BACKWARD;
    const bool reduces = chosen % 4 == SL_LOGSUMEXP;
    operation = choices.constant(chosen);
    const sl_view* main = arena.input(scores.dtype, scores.shape);
    (backward && !reduces && choices.one_in(3) ? arrays.y : arrays.x) = main;
    if (backward != choices.spoils())
      main = arrays.grad =
          arena.input(scores.any_type(), reduces ? scores.per_row() : scores.shape);
    arrays.out = !reduces && choices.one_in(5)
                     ? arena.in_place(main)
                     : arena.output(scores.any_type(),
                                    chosen == SL_LOGSUMEXP ? scores.per_row() : scores.shape);
    choices.resize(arrays);
    scores.options.accumulate = choices.one_in(8);
    if ((may_drop && chosen % 4 <= SL_SOFTMIN && choices.one_in(3)) || choices.spoils()) {
      scores.options.dropout = choices.number({0.1, 0.9, 1});
      scores.options.seed = any_seed(choices, arena, scores.shape);
      if (!backward && choices.one_in(3))
        scores.options.undropped = arena.output(scores.any_type(), scores.shape);
    }
    if ((chosen % 4 <= SL_SOFTMIN && (!backward || arrays.y != nullptr)) || choices.spoils())
      add_sink_probability(choices, arena, scores, backward);
    options = scores.options_for(backward, !reduces && choices.one_in(3));
  }

  sl_operation operation;
  sl_arrays arrays = SL_ARRAYS_INIT;
  const sl_options* options;
};

}  // namespace

void call_dense(Choices& choices, Arena& arena) {
  Scores scores(choices, arena, false);
  const DenseCall call(choices, arena, scores, true);
  const sl_context* context = any_context(choices, arena);
  std::size_t size = 0;
  arena.check("sl_workspace_size", [&] {
    return sl_workspace_size(call.operation, &call.arrays, call.options, context, &size);
  });
  arena.check("sl_run",
              [&] { return sl_run(call.operation, &call.arrays, call.options, context); });
}

void call_dropout_mask(Choices& choices, Arena& arena) {
  Shape shape = any_shape(choices);
  const sl_seed seed = any_seed(choices, arena, shape);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  const sl_view* out = choices.one_in(2) ? arena.dense_output(SL_BOOLEAN, shape)
                                         : arena.dense_output(SL_U8, {(count + 7) / 8});
  for (std::int64_t& size : shape) size = choices.integer(size);
  const double dropout = choices.number({0.5, 0, 1});
  const sl_context* context = any_context(choices, arena);
  arena.check("sl_dropout_mask", [&] {
    return sl_dropout_mask(static_cast<std::int32_t>(shape.size()), shape.data(), dropout, &seed,
                           out, context);
  });
}

void call_sharded(Choices& choices, Arena& arena) {
  Scores scores(choices, arena, true);
  sl_shard shard = scores.cut();
  const DenseCall call(choices, arena, scores, false);
  const sl_context* context = any_context(choices, arena);
  std::int64_t count = 1;
  arena.check("sl_partial_size",
              [&] { return sl_partial_size(call.operation, &call.arrays, call.options, &count); });
  run_both_steps(choices, arena, shard, count, [&] {
    std::size_t size = 0;
    arena.check("sl_sharded_workspace_size", [&] {
      return sl_sharded_workspace_size(call.operation, &call.arrays, call.options, &shard, context,
                                       &size);
    });
    return arena.check("sl_run_sharded", [&] {
      return sl_run_sharded(call.operation, &call.arrays, call.options, &shard, context);
    });
  });
}

}  // namespace softlight::fuzz
