#include "core/problem.hpp"

#include <limits>

#include "core/axes.hpp"
#include "core/coefficients.hpp"
#include "core/operands.hpp"
#include "core/operation.hpp"

namespace softlight {

bool Problem::has_sink() const {
  return has(ops::sink) || extras.sink != -std::numeric_limits<double>::infinity();
}

Problem describe(Operation operation, const Arrays& arrays, const Options& options) {
  check_combination(operation, arrays, options);
  Problem problem;
  ops::Recipe& recipe = problem.recipe;
  recipe.formula = formula_of(operation, arrays.y.has_value());
  set_numbers(problem, operation, options);
  place_operands(problem, arrays, options);

  recipe.writes_lse = problem.has(ops::lse);
  recipe.greedy = recipe.may_be_greedy() && recipe.reads_scores() &&
                  (options.temperature == 0 || problem.has(ops::temperature));
  recipe.weighs_scores = problem.has(ops::grad_temperature);
  problem.accumulate = options.accumulate;
  problem.batch_invariant = options.batch_invariant;
  if (!recipe.reads_scores()) {  // y has the biases in it already
    remove(problem, ops::bias);
    remove(problem, ops::second_bias);
  }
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
  if (!problem.has(ops::lse) && !problem.has(ops::grad_sink) &&
      !problem.has(ops::grad_temperature) && problem.recipe.stage != ops::Stage::partial) {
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
