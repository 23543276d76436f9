#include "loss/jax.hpp"

#include "core/checks.hpp"
#include "jax/options.hpp"
#include "softlight/loss.hpp"

namespace softlight::python::jax {
namespace {

/// How many of the batch's axes `view` differs along, and how many have more than one example.
std::pair<int, int> mapped_axes(const View& view, int batch_rank) {
  std::pair<int, int> counts;
  for (int axis = 0; axis < batch_rank; ++axis) {
    if (view.shape[axis] <= 1) continue;
    counts.first += view.strides[axis] != 0 ? 1 : 0;
    ++counts.second;
  }
  return counts;
}

/// One call has one set of class weights, and a state of its own for each row.
bool is_one_call(const Call& call) {
  const int batch_rank = call.batch_rank();
  if (!call.batch_fits() || call.array("logits").value().shape.size() == batch_rank) return false;
  const std::optional<View> weight = call.array("weight");
  const auto [mapped, all] = mapped_axes(call.wide_array("state", DType::f64).value(), batch_rank);
  return mapped == all && !(weight && mapped_axes(*weight, batch_rank).first > 0);
}

}  // namespace

void run_loss_call(const Call& call, const Context& context) {
  const int batch_rank = call.batch_rank();
  if (batch_rank > 0 && !is_one_call(call)) return call.for_each_example(run_loss_call, context);

  const View logits = call.array("logits").value();
  const View states = call.wide_array("state", DType::f64).value();
  const LossArrays arrays{
      .logits = logits,
      .target = call.array("target"),
      .out = call.array("out"),
      .entropy = call.array("entropy"),
      .state = View(states.data, DType::f64, {check_shape("state", states.shape)}),
      .grad = call.array("grad"),
      .grad_entropy = call.array("grad_entropy"),
      .dx = call.array("dx")};
  LossOptions options{.scores = read_options(call, logits),
                      .ignore_index = call.integer("ignore_index").value(),
                      .weight = call.array("weight"),
                      .entropy = call.flag("entropy")};
  if (options.weight && batch_rank > 0) {
    options.weight->shape = {options.weight->shape[batch_rank]};
    options.weight->strides = {};
  }
  Loss loss = arrays.dx ? Loss::log_probs_backward : Loss::log_probs;
  if (call.flag("is_cross_entropy")) {
    loss = arrays.dx ? Loss::cross_entropy_backward : Loss::cross_entropy;
    options.reduction = Reduction::none;
    options.label_smoothing = call.number("label_smoothing").value();
    options.z_loss = call.number("z_loss").value();
  }
  run_loss(loss, arrays, options, context);
}

}  // namespace softlight::python::jax
