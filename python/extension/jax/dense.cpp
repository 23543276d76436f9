#include "jax/dense.hpp"

#include "jax/options.hpp"

namespace softlight::python::jax {
namespace {

/// Dropout counts elements from the start of each example, and a 0-d example has no axis to name.
bool is_one_call(const Call& call) {
  if (!call.batch_fits() || call.number("dropout") != 0.0) return false;
  const std::optional<View> x = call.array("x");
  return (x ? *x : call.array("y").value()).shape.size() > call.batch_rank();
}

}  // namespace

void run_dense(const Call& call, const Context& context) {
  if (call.batch_rank() > 0 && !is_one_call(call)) return call.for_each_example(run_dense, context);
  const std::optional<View> x = call.array("x");
  const std::optional<View> y = call.array("y");
  run(static_cast<Operation>(call.integer("operation").value()),
      {.x = x, .y = y, .grad = call.array("grad"), .out = call.array("out")},
      read_options(call, x ? *x : y.value()), context);
}

void run_dropout_mask(const Call& call, const Context& context) {
  if (call.batch_rank() > 0) return call.for_each_example(run_dropout_mask, context);
  dropout_mask(call.integers("shape").value_or(Dims{}), call.number("dropout").value(),
               ConstView(call.wide_array("seed", DType::i64).value()), call.array("out").value(),
               context);
}

}  // namespace softlight::python::jax
