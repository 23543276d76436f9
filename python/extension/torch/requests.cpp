#include "torch/requests.hpp"

#include <nanobind/stl/optional.h>

#include <vector>

#include "framework.hpp"

namespace softlight::python {
namespace {

nb::object pair(std::int64_t first, std::int64_t second) { return to_list({first, second}); }

}  // namespace

nb::tuple numbers_of(const Request& request) {
  const Options options = request.options();
  nb::object window = nb::none();
  if (options.window) window = pair(options.window->left, options.window->right);
  nb::object philox = nb::none();
  if (const auto* key = std::get_if<Philox>(&options.seed)) {
    philox = pair(static_cast<std::int64_t>(key->seed), static_cast<std::int64_t>(key->offset));
  }
  nb::object dim = nb::none();
  if (!options.dim.is_all()) dim = to_list(options.dim.list());
  return nb::make_tuple(
      nb::make_tuple(options.scale, options.softcap, options.temperature, options.sink,
                     options.causal, window, options.diagonal),
      nb::make_tuple(philox, options.dropout, nb::cast(request.operation).attr("name"), dim,
                     options.empty == Empty::nan ? "nan" : "zero", options.batch_invariant));
}

void check_shapes(const Request& request, nb::handle shape, nb::handle operand_shapes) {
  // Nothing is read or written. Each input is one expanded element, and the result lies past it.
  static std::array<double, 2> memory;
  const auto stand_in = [](nb::handle sizes, DType dtype) -> std::optional<ConstView> {
    if (sizes.is_none()) return std::nullopt;
    const std::vector<std::int64_t> zeros(nb::len(sizes));
    return ConstView(memory.data(), dtype, to_dims(sizes), std::span(zeros));
  };
  const auto [bias, second_bias, temperature, sink, mask, lengths] = unpack<6>(operand_shapes);
  Options options = request.options();
  options.bias = {stand_in(bias, DType::f32), stand_in(second_bias, DType::f32)};
  options.row_temperature = stand_in(temperature, DType::f32);
  options.row_sink = stand_in(sink, DType::f32);
  options.mask = stand_in(mask, DType::boolean);
  options.lengths = stand_in(lengths, DType::i64);
  options.seed = Philox{};
  const Dims sizes = to_dims(shape);
  const View out(
      &memory[1], DType::f32,
      request.operation == Operation::logsumexp ? reduced_shape(sizes, request.dim) : sizes);
  workspace_size(request.operation, {.x = stand_in(shape, DType::f32), .out = out}, options);
}

}  // namespace softlight::python
