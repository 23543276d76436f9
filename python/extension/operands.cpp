#include "operands.hpp"

#include "core/checks.hpp"

namespace softlight::python {

View operand_view(const Framework& framework, const Array& source, nb::handle array,
                  const char* name) {
  return on_device_of(source, framework.checked(array, name), name).view;
}

void add_operands(Options& options, const Framework& framework, const Array& source,
                  nb::handle operands) {
  if (operands.is_none()) return;
  const auto tuple = nb::cast<nb::tuple>(operands);
  std::size_t next = 0;
  const auto take = [&]<class Option>(Option& option, const char* name) {
    if (next == tuple.size()) return;
    const nb::handle array = tuple[next++];
    if (!array.is_none()) option = Option(operand_view(framework, source, array, name));
  };
  for (auto& bias : options.bias) take(bias, "bias");
  take(options.row_temperature, "temperature");
  take(options.row_sink, "sink");
  take(options.mask, "mask");
  take(options.lengths, "lengths");
  take(options.seed, "seed");
  for (auto& gradient : options.grad_bias) take(gradient, "the gradient of bias");
  take(options.grad_temperature, "the gradient of temperature");
  take(options.grad_sink, "the gradient of sink");
  take(options.saved_sink_probability, "the probability of the sink");
}

void check_bias(const Framework& framework, nb::handle like, nb::handle bias) {
  const Array source = framework.input(like, "x");
  broadcast_strides(CheckedView("bias", operand_view(framework, source, bias, "bias")),
                    CheckedView("x", source.view));
}

}  // namespace softlight::python
