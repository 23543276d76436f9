#include "loss/terms.hpp"

#include <string>

#include "framework.hpp"

namespace softlight::python {
namespace {

Reduction parse_reduction(nb::handle value) {
  constexpr const char* allowed = "'mean', 'sum' or 'none'";
  if (!PyUnicode_Check(value.ptr())) refuse_type("reduction", value, allowed);
  if (PyUnicode_CompareWithASCIIString(value.ptr(), "mean") == 0) return Reduction::mean;
  if (PyUnicode_CompareWithASCIIString(value.ptr(), "sum") == 0) return Reduction::sum;
  if (PyUnicode_CompareWithASCIIString(value.ptr(), "none") == 0) return Reduction::none;
  throw Error(ErrorKind::value,
              std::string("reduction is ") + nb::repr(value).c_str() + "; it must be " + allowed);
}

}  // namespace

LossTerms::LossTerms(nb::handle terms) {
  const auto [is_cross_entropy, dim, ignore_index, label_smoothing, z_loss, entropy, return_lse,
              batch_invariant, reduction, inplace_backward] = unpack<10>(terms);
  options.ignore_index = parse_integer("ignore_index", ignore_index);
  options.entropy = parse_flag("entropy", entropy);
  parse_flag("inplace_backward", inplace_backward);
  if (!is_cross_entropy.is(Py_True)) return;
  forward = Loss::cross_entropy;
  backward = Loss::cross_entropy_backward;
  options.reduction = parse_reduction(reduction);
  options.label_smoothing = parse_number("label_smoothing", label_smoothing);
  options.z_loss = parse_number("z_loss", z_loss);
}

std::int64_t row_state_size(nb::handle terms, bool soft, bool has_row_temperature) {
  LossTerms loss(terms);
  const ConstView real(nullptr, DType::f64, {1});
  const ConstView target = soft ? real : ConstView(nullptr, DType::i64, {1});
  loss.options.reduction = Reduction::none;
  if (has_row_temperature) loss.options.scores.row_temperature = real;
  return loss_state_size(loss.forward, {.logits = real, .target = target}, loss.options) -
         (soft ? 0 : 1);
}

void check_loss_shapes(nb::handle terms, bool soft, nb::handle shapes) {
  // Nothing is read or written. Each input is one expanded element, and the result lies past it.
  static std::array<double, 2> memory;
  const auto stand_in = [](nb::handle shape, DType dtype) -> std::optional<ConstView> {
    if (shape.is_none()) return std::nullopt;
    const Dims sizes = to_dims(shape);
    const std::array<std::int64_t, max_rank> zeros{};
    return ConstView(memory.data(), dtype, sizes, std::span(zeros).first(sizes.size()));
  };
  const auto [logits, target, weight] = unpack<3>(shapes);
  LossTerms loss(terms);
  LossArrays arrays{.logits = stand_in(logits, DType::f32),
                    .target = stand_in(target, soft ? DType::f32 : DType::i64)};
  if (!arrays.target) return;
  loss.options.scores.dim = parse_integer("dim", terms[1]);
  loss.options.weight = stand_in(weight, DType::f32);
  loss.options.reduction = Reduction::sum;
  loss.options.entropy = false;
  arrays.out =
      View(&memory[1], DType::f32, loss.forward == Loss::log_probs ? arrays.target->shape : Dims{});
  loss_workspace_size(loss.forward, arrays, loss.options);
}

}  // namespace softlight::python
