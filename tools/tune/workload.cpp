#include "workload.hpp"

#include "core/checks.hpp"
#include "core/dtype.hpp"
#include "families/loss/call.hpp"

namespace softlight::tune {

Dims Workload::shape() const {
  return {outer > 0 ? outer : array_bytes / size_of(dtype) / width / inner, width, inner};
}

Problem Workload::loss_problem(const Memory& memory) const {
  const Dims sizes{shape()[0], width};
  const LossOptions options{.entropy = mix == Mix::entropy};
  LossArrays arrays{.logits = ConstView(memory.source, dtype, sizes),
                    .target = backward ? ConstView(memory.grad, dtype, sizes)
                                       : ConstView(memory.grad, DType::i32, {sizes[0]})};
  Loss loss = options.entropy ? Loss::log_probs : Loss::cross_entropy;
  char* ones = const_cast<char*>(memory.ones);
  if (mix == Mix::loss_grad) {
    loss = Loss::cross_entropy_backward;
    arrays.state = View(ones, DType::f64, {loss_state_size(loss, arrays, options)});
    arrays.dx = View(memory.out, dtype, sizes);
  } else {
    arrays.out = View(memory.out, DType::f32, options.entropy ? Dims{sizes[0]} : Dims{});
    if (options.entropy) arrays.entropy = View(ones, DType::f32, {sizes[0]});
  }
  // Only the pass over the logits is run. It reads every row, whatever the state holds.
  return LossCall(loss, arrays, options, 1).pass(arrays.dx ? ones : memory.out);
}

Problem Workload::problem(const Memory& memory) const {
  if (mix >= Mix::loss) return loss_problem(memory);
  Dims sizes = shape();
  Options options{.dim = 1, .batch_invariant = batch_invariant};
  if (mix != Mix::plain) {
    sizes = {sizes[0] / width, width, width};  // square matrices of scores
    options = {.scale = 0.125, .causal = mix == Mix::causal};
  }
  if (mix == Mix::bias_and_dropout || mix == Mix::two_biases) {
    options.bias[0] = ConstView(memory.grad, dtype, {sizes[0], 1, width});
  }
  if (mix == Mix::two_biases) options.bias[1] = ConstView(memory.grad, dtype, {width, width});
  if (mix == Mix::bias_and_dropout) {
    options.dropout = 0.1;
    options.seed = ConstView(memory.grad, DType::i64, {2});
  }

  Arrays arrays{.out = View(memory.out, dtype, sizes)};
  (backward && options.dropout == 0 ? arrays.y : arrays.x) = ConstView(memory.source, dtype, sizes);
  if (!backward)
    return make_problem(log ? Operation::log_softmax : Operation::softmax, arrays, options);
  arrays.grad = ConstView(memory.grad, dtype, sizes);
  return make_problem(log ? Operation::log_softmax_backward : Operation::softmax_backward, arrays,
                      options);
}

double Workload::bytes() const {
  const double reads = (backward ? 2 : 1) * (mix == Mix::causal ? 0.5 : 1);
  const double writes = mix == Mix::loss || mix == Mix::entropy ? 0 : 1;
  const bool square = mix != Mix::plain && mix < Mix::loss;
  const std::int64_t rows = square ? shape()[0] / width * width : shape()[0];
  return static_cast<double>(rows * width * inner * size_of(dtype)) * (reads + writes);
}

std::string Workload::name() const {
  return std::string(name_of(dtype)) + (batch_invariant ? " invariant" : "") + (log ? " log" : "") +
         (backward ? " back " : " forward ") + to_string(shape()) +
         std::array{"",      " bias, dropout", " two biases", " causal",
                    " loss", " entropy",       " loss_grad"}[static_cast<int>(mix)];
}

}  // namespace softlight::tune
