#include "core/problem.hpp"

#include <limits>

#include "core/axes.hpp"
#include "core/coefficients.hpp"
#include "core/operation.hpp"
#include "core/problem_builder.hpp"
#include "core/shard.hpp"

namespace softlight {
namespace {

void place_summed_gradients(ProblemBuilder& builder, const Options& options) {
  builder.add_bias_gradients(options);
  builder.add(ops::grad_sink, "grad_sink", options.grad_sink, Fit::per_row_broadcast);
  builder.check_gradient(builder.view_of(ops::grad_sink), ops::sink);
  builder.add(ops::grad_temperature, "grad_temperature", options.grad_temperature,
              Fit::per_row_broadcast);
  builder.check_gradient(builder.view_of(ops::grad_temperature), ops::temperature);
}

void place_arrays(ProblemBuilder& builder, ops::Recipe recipe, const Arrays& arrays,
                  const Options& options) {
  if (recipe.reads_grad()) {
    builder.add(ops::grad, "grad", arrays.grad, Fit::same);
  } else {
    builder.add(ops::grad_lse, "grad", arrays.grad, Fit::per_row_broadcast);
  }
  if (recipe.writes_elements()) {
    builder.add(ops::out, "out", arrays.out, Fit::same);
  } else {
    builder.add(ops::lse, "out", arrays.out, Fit::per_row);
  }
  builder.add(ops::lse, "lse", options.lse, Fit::per_row);
  builder.add(ops::grad_lse, "grad_lse", options.grad_lse, Fit::per_row_broadcast);
  builder.add_scores(options);
  builder.add_dropout(options);
  builder.add(ops::side, "undropped", options.undropped, Fit::same);
  if (wants_summed_gradients(options)) place_summed_gradients(builder, options);
  builder.add(ops::grad_sink, "sink_probability", options.sink_probability, Fit::per_row);
  // This replaces the sink as an operand, so it must come after grad_sink is checked against it.
  builder.add(ops::sink, "saved_sink_probability", options.saved_sink_probability, Fit::per_row);
}

}  // namespace

bool Problem::has_sink() const {
  return has(ops::sink) || extras.sink != -std::numeric_limits<double>::infinity();
}

Problem describe(Operation operation, const Arrays& arrays, const Options& options,
                 const Shard* shard) {
  check_combination(operation, arrays, options);
  Problem problem;
  ops::Recipe& recipe = problem.recipe;
  recipe = recipe_of(operation, arrays, options);
  set_numbers(problem, operation, options);
  problem.accumulate = options.accumulate;
  problem.batch_invariant = options.batch_invariant;

  ProblemBuilder builder(problem, arrays.x ? "x" : "y", arrays.x ? *arrays.x : arrays.y.value(),
                         options.dim, shard);
  place_arrays(builder, recipe, arrays, options);
  if (shard != nullptr) place_records(builder, problem, *shard);
  builder.finish(recipe.is_backward() ? ops::grad : ops::source);
  if (!recipe.reads_scores()) {  // y has the biases in it already
    remove(problem, ops::bias);
    remove(problem, ops::second_bias);
  }
  if (shard != nullptr)
    enter_stage(problem, shard->partial ? ops::Stage::partial : ops::Stage::finish);
  return problem;
}

void simplify(Problem& problem) {
  order_axes(problem.batch, problem.lead(), problem.buffers);
  if (!problem.batch_invariant && !problem.has_range() && !problem.has(ops::classes)) {
    order_axes(problem.row, problem.lead(), problem.buffers);
  }
  problem.rows = merge_axes(problem.batch);
  problem.width = merge_axes(problem.row);
  if (problem.width > 0) return;
  problem.row.truncate(1);
  problem.row[0] = {0, {}};
  const ops::Stage stage = problem.recipe.stage;
  const bool leaves_records =
      stage == ops::Stage::partial || (stage == ops::Stage::whole && problem.has(ops::record));
  if (!problem.has(ops::lse) && !problem.has(ops::grad_sink) &&
      !problem.has(ops::grad_temperature) && !leaves_records) {
    problem.rows = 0;
  }
}

Problem make_problem(Operation operation, const Arrays& arrays, const Options& options) {
  Problem problem = describe(operation, arrays, options);
  simplify(problem);
  return problem;
}

Problem one_turn(Problem problem, std::int64_t turn) {
  advance(problem.buffers, problem.turns, turn);
  problem.turns = {1, {}};
  problem.accumulate_side = turn > 0;
  return problem;
}

}  // namespace softlight
