#include "loss/losses.hpp"

#include "loss/arrays.hpp"
#include "loss/shards.hpp"
#include "loss/terms.hpp"

namespace softlight::python {
namespace {

/// What the forward and the backward call have in common.
struct LossCall : LossTerms {
  LossCall(const Framework& framework, const Request& request, nb::handle terms, nb::handle inputs,
           nb::handle operands, nb::handle shard)
      : LossTerms(terms), logits(framework.input(inputs[0], "logits")), given(framework, logits) {
    arrays.logits = logits.view;
    arrays.target = given.checked(inputs[1], forward == Loss::log_probs ? "index" : "target");
    options.weight = given.checked(inputs[2], "weight");
    options.scores = request.options();
    add_operands(options.scores, framework, logits, operands);
    if (!shard.is_none()) options.shard = place_of(shard);
  }

  Array logits;
  CallArrays given;
  LossArrays arrays;
};

}  // namespace

nb::tuple loss_forward(const Framework& framework, const Request& request, nb::handle terms,
                       nb::handle inputs, nb::handle operands, nb::handle shard) {
  LossCall call(framework, request, terms, inputs, operands, shard);
  LossArrays& arrays = call.arrays;
  LossOptions& options = call.options;
  const std::int64_t state_size = loss_state_size(call.forward, arrays, options);

  const auto make = [&](std::optional<View>& view, const Dims& shape, DType dtype) {
    const Array array = row_major(framework, call.logits, shape, dtype);
    view = array.view;
    return array.owner;
  };
  const DType real = call.logits.view.dtype == DType::f64 ? DType::f64 : DType::f32;
  const Dims rows = reduced_shape(call.logits.view.shape, request.dim);
  nb::object out = nb::none();
  if (call.forward == Loss::cross_entropy) {
    out = make(arrays.out, options.reduction == Reduction::none ? rows : Dims{}, real);
  } else if (arrays.target) {
    out = make(arrays.out, arrays.target->shape, real);
  }
  const nb::object entropy = options.entropy ? make(arrays.entropy, rows, real) : nb::none();
  const nb::object lse = request.return_lse ? make(options.scores.lse, rows, real) : nb::none();
  const nb::object state = make(arrays.state, {state_size}, DType::f64);

  const auto work = [&](const Context& context) {
    run_loss(call.forward, arrays, options, context);
  };
  if (shard.is_none()) {
    framework.run(call.logits, work);
  } else {
    run_both_steps(framework, call.logits, shard, state_size,
                   [&](const Shard& step, const Context& context) {
                     options.shard = step;
                     work(context);
                   });
  }
  return nb::make_tuple(out, entropy, lse, state);
}

void loss_backward(const Framework& framework, const Request& request, nb::handle terms,
                   nb::handle inputs, nb::handle operands, nb::handle shard, nb::handle state,
                   nb::handle grads, nb::handle dx) {
  LossCall call(framework, request, terms, inputs, operands, shard);
  const auto [grad, grad_entropy, grad_lse] = unpack<3>(grads);
  call.arrays.state = call.given.checked(state, "state");
  call.arrays.grad = call.given.input(grad, "grad");
  call.arrays.grad_entropy = call.given.input(grad_entropy, "grad_entropy");
  call.options.scores.grad_lse = call.given.input(grad_lse, "grad_lse");
  call.arrays.dx = call.given.checked(dx, "dx");
  framework.run(call.logits, [&](const Context& context) {
    run_loss(call.backward, call.arrays, call.options, context);
  });
}

}  // namespace softlight::python
