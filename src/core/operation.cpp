#include "core/operation.hpp"

#include <array>
#include <string>

#include "core/checks.hpp"

namespace softlight {

using ops::Formula;

namespace {

constexpr std::array operation_names{
    "softmax",          "softmin",          "log_softmax",          "logsumexp",
    "softmax_backward", "softmin_backward", "log_softmax_backward", "logsumexp_backward"};

}  // namespace

Formula formula_of(Operation operation, bool from_y) {
  switch (operation) {
    case Operation::softmax:
    case Operation::softmin:
      return Formula::softmax;
    case Operation::log_softmax:
      return Formula::log_softmax;
    case Operation::logsumexp:
      return Formula::logsumexp;
    case Operation::softmax_backward:
    case Operation::softmin_backward:
      return from_y ? Formula::softmax_grad_from_y : Formula::softmax_grad_from_x;
    case Operation::log_softmax_backward:
      return from_y ? Formula::log_softmax_grad_from_y : Formula::log_softmax_grad_from_x;
    case Operation::logsumexp_backward:
      return Formula::logsumexp_grad;
  }
  throw Error(ErrorKind::value, "operation is " + std::to_string(static_cast<int>(operation)) +
                                    "; 0 to " + std::to_string(operation_names.size() - 1) +
                                    " are allowed");
}

ops::Recipe recipe_of(Operation operation, const Arrays& arrays, const Options& options) {
  ops::Recipe recipe{formula_of(operation, arrays.y.has_value())};
  recipe.writes_lse = options.lse || recipe.formula == Formula::logsumexp;
  recipe.greedy = recipe.may_be_greedy() && recipe.reads_scores() &&
                  (options.temperature == 0 || options.row_temperature);
  recipe.weighs_scores = options.grad_temperature.has_value();
  return recipe;
}

void check_summed_gradients(const char* call, bool backward, const Options& options) {
  if (!wants_summed_gradients(options)) return;
  if (!backward) refuse(call, "takes no grad_bias, grad_sink or grad_temperature");
  if (options.grad_sink && !options.sink && !options.row_sink) {
    refuse(call, "needs a sink for grad_sink");
  }
  if (options.grad_temperature && !options.row_temperature) {
    refuse(call, "needs row_temperature for grad_temperature");
  }
}

void check_sink_probability(const char* call, Formula formula, const Options& options) {
  if (options.sink_probability) {
    if (formula != Formula::softmax)
      refuse(call, "takes no sink_probability; only softmax and softmin do");
    if (!options.sink && !options.row_sink) refuse(call, "needs a sink for sink_probability");
  }
  if (options.saved_sink_probability &&
      (formula != Formula::softmax_grad_from_y || !options.grad_sink)) {
    refuse(call,
           "takes no saved_sink_probability; only softmax_backward and softmin_backward do, with y "
           "and grad_sink");
  }
}

void check_only_scores(const char* call, const Options& options) {
  for (const auto& [name, is_given] : {
           std::pair{"sink", options.sink || options.row_sink},
           {"causal, window or diagonal", options.causal || options.window || options.diagonal},
           {"dropout", options.dropout != 0 || options.seed.index() != 0 || options.undropped},
           {"accumulate", options.accumulate},
           {"empty", options.empty != Empty::zero},
           {"batch_invariant", options.batch_invariant},
           {"lse or grad_lse among its scores", options.lse || options.grad_lse},
           {"sink_probability", options.sink_probability || options.saved_sink_probability},
           {"grad_bias, grad_sink or grad_temperature", wants_summed_gradients(options)},
       }) {
    if (is_given) refuse(call, std::string("takes no ") + name);
  }
}

void check_combination(Operation operation, const Arrays& arrays, const Options& options) {
  const ops::Recipe recipe{formula_of(operation, arrays.y.has_value())};
  const char* name = operation_names[static_cast<int>(operation)];
  const auto require = [name](bool holds, const char* complaint) {
    if (!holds) refuse(name, complaint);
  };
  if (recipe.reads_grad()) {
    require(arrays.x || arrays.y, "got neither y nor x; give the forward's output or its input");
    require(!arrays.x || !arrays.y, "got both y and x; give one of them");
  } else {
    require(arrays.x.has_value(), "needs x");
    require(!arrays.y, "takes x, not y");
    require(!options.grad_lse, "takes no grad_lse");
  }
  require(arrays.grad || !recipe.is_backward(), "needs grad");
  require(!arrays.grad || recipe.is_backward(), "takes no grad");
  require(arrays.out.has_value(), "needs out");
  require(!options.lse || (!recipe.is_backward() && recipe.writes_elements()), "takes no lse");
  require(!options.accumulate || recipe.writes_elements(), "takes no accumulate");

  require(options.dropout == 0 || recipe.may_be_greedy(), "takes no dropout");
  require(!options.undropped || recipe.formula == Formula::softmax,
          "takes no undropped; only softmax and softmin do");

  check_sink_probability(name, recipe.formula, options);
  check_summed_gradients(name, recipe.is_backward(), options);
  require(!arrays.y || !options.softcap, "needs x, not y, with softcap");
  require(!arrays.y || !options.grad_temperature, "needs x, not y, for grad_temperature");
  require(!arrays.y || !options.grad_sink || options.saved_sink_probability,
          recipe.may_be_greedy()
              ? "needs x, not y, for grad_sink, unless it has saved_sink_probability"
              : "needs x, not y, for grad_sink");
}

}  // namespace softlight
