// softlight._core.sparse
#include <nanobind/stl/optional.h>

#include <algorithm>

#include "bindings.hpp"
#include "calls.hpp"
#include "operands.hpp"
#include "sparse/arguments.hpp"
#include "sparse/handler.hpp"

namespace softlight::python {
namespace {

const char* name_of_values(nb::handle entries, const char* in_a_tensor) {
  const auto layout = nb::cast<Layout>(unpack<1>(entries)[0]);
  return layout == Layout::segment_offsets || layout == Layout::segment_ids ? "values"
                                                                            : in_a_tensor;
}

nb::object sparse_forward(const Framework& framework, nb::handle call, nb::handle entries,
                          nb::handle values, std::optional<DType> dtype) {
  const SparseCall parsed(call);
  const Array x = framework.input(values, name_of_values(entries, "x"));
  const Pattern pattern = to_pattern(framework, x, entries);
  const Array out = framework.empty_like(x, dtype.value_or(x.view.dtype));
  framework.run(x, [&](const Context& context) {
    run_sparse(parsed.forward(), pattern, {.x = x.view, .out = out.view}, parsed.options, context);
  });
  return out.owner;
}

/// `grad_entries` are those of `grad`, or None if it is a dense array of the tensor's whole shape.
nb::object sparse_backward(const Framework& framework, nb::handle call, nb::handle entries,
                           nb::handle saved, bool from_x, nb::handle grad_entries, nb::handle grad,
                           std::optional<DType> dtype) {
  SparseCall parsed(call);
  const Array source = framework.input(saved, from_x ? "x" : "y");
  const Array upstream = on_device_of(source, framework.input(grad, "grad"), "grad");
  const Pattern pattern = to_pattern(framework, source, entries);
  parsed.options.dense_grad = grad_entries.is_none();
  if (!grad_entries.is_none() && !grad_entries.is(entries)) {
    Pattern other = to_pattern(framework, source, grad_entries);
    if (!same_arrays(pattern, other)) parsed.options.grad_pattern = std::move(other);
  }
  const Array dx = framework.empty_like(source, dtype.value_or(source.view.dtype));
  Arrays arrays{.grad = upstream.view, .out = dx.view};
  (from_x ? arrays.x : arrays.y) = source.view;
  framework.run(source, [&](const Context& context) {
    run_sparse(parsed.backward(), pattern, arrays, parsed.options, context);
  });
  return dx.owner;
}

void coalesce_into(const Framework& framework, nb::handle entries, nb::handle values,
                   nb::handle indices, nb::handle sums, nb::handle count) {
  const Array x = framework.input(values, "x");
  const Pattern pattern = to_pattern(framework, x, entries);
  const Coalesced out{operand_view(framework, x, indices, "the indices"),
                      operand_view(framework, x, sums, "the sums"),
                      operand_view(framework, x, count, "the count")};
  framework.run(x, [&](const Context& context) { coalesce(pattern, x.view, out, context); });
}

/// Returns the groups, in an array from `allocate(size)`; or None if the entries need none.
nb::object group(const Framework& framework, nb::handle entries, nb::handle index, nb::handle dim,
                 nb::handle allocate) {
  const std::int64_t axis = parse_integer("dim", dim);
  const Array source = framework.checked(index, "index");
  const Pattern pattern = to_pattern(framework, source, entries);
  std::size_t size = 0;
  framework.run(source, [&](const Context& context) {
    // Under `softlight.prepare`, the memory must suit the GPUs that are rehearsed too.
    size = std::max(size, prepared_sizes(pattern, axis, context).memory);
  });
  if (size == 0) return nb::none();
  const Array memory = framework.checked(allocate(size), "the prepared pattern");
  framework.run(source, [&](const Context& context) {
    prepare_pattern(pattern, axis, memory.view.data, size, context);
  });
  return memory.owner;
}

/// Refuses what a call on segments would for these shapes: of the values or y, of grad, of offsets
/// and of index, with None for those that it lacks.
void check_shapes(nb::handle call, nb::handle segments, nb::handle shapes) {
  // Nothing is read or written. Each input is one expanded element, and the result lies past it.
  static std::array<double, 2> memory;
  const auto stand_in = [](nb::handle shape, DType dtype, const char* name) {
    Framework::check_rank(static_cast<int>(nb::len(shape)), name);
    const std::array<std::int64_t, max_rank> zeros{};
    return ConstView(memory.data(), dtype, to_dims(shape), std::span(zeros).first(nb::len(shape)));
  };
  const SparseCall parsed(call);
  const auto [source, grad, offsets, index] = unpack<4>(shapes);
  const bool backward = !grad.is_none();
  const ConstView values = stand_in(source, DType::f32, backward ? "y" : "values");
  Arrays arrays{.out = View(&memory[1], DType::f32, values.shape)};
  (backward ? arrays.y : arrays.x) = values;
  if (backward) arrays.grad = stand_in(grad, DType::f32, "grad");
  Pattern pattern = offsets.is_none()
                        ? Pattern::segment_ids(stand_in(index, DType::i64, "index"))
                        : Pattern::segment_offsets(stand_in(offsets, DType::i64, "offsets"));
  if (!segments.is_none()) pattern.segments = parse_integer("num_segments", segments);
  sparse_workspace_size(backward ? parsed.backward() : parsed.forward(), pattern, arrays,
                        parsed.options);
}

/// The attributes of `run_segments`.
nb::dict describe(nb::handle call, nb::handle segments, bool backward) {
  const SparseCall parsed(call);
  nb::dict attributes;
  attributes["operation"] = static_cast<int>(backward ? parsed.backward() : parsed.forward());
  attributes["dim"] = parsed.options.dim;
  attributes["scale"] = parsed.options.scale;
  if (!segments.is_none()) attributes["num_segments"] = parse_integer("num_segments", segments);
  return attributes;
}

}  // namespace

void bind_sparse(nb::module_ module) {
  jax::handlers()["segments"] = jax::run_segments;
  nb::enum_<Layout>(module, "Layout")
      .value("coo", Layout::coo)
      .value("csr", Layout::csr)
      .value("csc", Layout::csc)
      .value("segment_offsets", Layout::segment_offsets)
      .value("segment_ids", Layout::segment_ids);
  const auto any = nb::arg().none();
  module.def("call_of", sparse_call_of);
  module.def("check_saved", check_saved, nb::arg(), any, any);
  module.def("forward", sparse_forward, nb::arg(), any, any, any, any);
  module.def("backward", sparse_backward, nb::arg(), any, any, any, any, any, any, any);
  module.def("coalesce", coalesce_into);
  module.def("group", group, nb::arg(), any, any, any, any);
  module.def("check_shapes", check_shapes, any, any, any);
  module.def("describe", describe, any, any, any);
}

}  // namespace softlight::python
