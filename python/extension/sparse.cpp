// softlight._core.sparse: the layouts of sparse arrays. Segments are a family like any other.
#include "softlight/sparse.hpp"

#include <algorithm>

#include "bindings.hpp"
#include "families/sparse/pattern.hpp"
#include "framework.hpp"
#include "options.hpp"

namespace softlight::python {
namespace {

/// A view of `array`, which must be on the device of `source`. Valid while the caller holds it.
View view_beside(const Framework& framework, const Array& source, nb::handle array,
                 const char* name) {
  const Array found = framework.checked(array, name);
  if (found.device == source.device) return found.view;
  refuse_device(name, to_string(found.device), to_string(source.device));
}

/// Here and below, `entries` and `options` are the Entries and SparseOptions of
/// softlight/_frontends/patterns.py.
Pattern to_pattern(const Framework& framework, const Array& source, nb::handle entries) {
  const nb::object shape = entries.attr("shape");
  Framework::check_rank(static_cast<int>(nb::len(shape)), "x");
  Pattern pattern{.layout = nb::cast<Layout>(entries.attr("layout")),
                  .shape = to_dims(shape),
                  .coalesced = entries.attr("coalesced").is(Py_True)};
  if (const nb::object offsets = entries.attr("offsets"); !offsets.is_none()) {
    pattern.offsets = view_beside(framework, source, offsets, "offsets");
  }
  for (const nb::handle index : entries.attr("indices")) {
    pattern.indices.emplace_back(view_beside(framework, source, index, "index"));
  }
  if (const nb::object segments = entries.attr("segments"); !segments.is_none()) {
    pattern.segments = parse_integer("num_segments", segments);
  }
  if (const nb::object groups = entries.attr("groups"); !groups.is_none()) {
    pattern.groups =
        sparse::groups_in(view_beside(framework, source, groups, "the prepared pattern"),
                          parse_integer("dim", entries.attr("grouped_dim")));
  }
  return pattern;
}

SparseOptions to_sparse_options(nb::handle options) {
  return {.dim = parse_integer("dim", options.attr("dim")),
          .scale = parse_number("scale", options.attr("scale")),
          .temperature = parse_number("temperature", options.attr("temperature")),
          .empty = options.attr("empty_is_nan").is(Py_True) ? Empty::nan : Empty::zero};
}

bool same_view(const ConstView& first, const ConstView& second) {
  return first.data == second.data && first.dtype == second.dtype && first.shape == second.shape &&
         first.strides == second.strides;
}

/// Whether two patterns are views of the same memory, so that no entry need be looked up.
bool same_arrays(const Pattern& first, const Pattern& second) {
  return first.layout == second.layout && first.shape == second.shape &&
         (!first.offsets || same_view(*first.offsets, second.offsets.value())) &&
         std::ranges::equal(first.indices, second.indices, same_view);
}

/// A forward call on `values`, or, given `grad`, a backward call with `values` as its x or y.
/// `grad_entries` is the pattern of `grad`, or None if `grad` is dense with the whole shape.
nb::any run(const Framework& framework, nb::handle options, nb::handle entries, nb::handle values,
            nb::handle dtype, bool from_x, nb::handle grad_entries, nb::handle grad) {
  SparseOptions parsed = to_sparse_options(options);
  const bool log = options.attr("log").is(Py_True);
  Operation operation = log ? Operation::log_softmax : Operation::softmax;
  const Array source = framework.checked(values, from_x ? "x" : "y");
  const Pattern pattern = to_pattern(framework, source, entries);
  const Array out = framework.empty_like(source, dtype_named(dtype));
  Arrays arrays{.out = out.view};
  (from_x ? arrays.x : arrays.y) = source.view;
  if (!grad.is_none()) {
    operation = log ? Operation::log_softmax_backward : Operation::softmax_backward;
    parsed.dense_grad = grad_entries.is_none();
    if (!parsed.dense_grad && !grad_entries.is(entries)) {
      Pattern other = to_pattern(framework, source, grad_entries);
      if (!same_arrays(pattern, other)) parsed.grad_pattern = std::move(other);
    }
    arrays.grad = view_beside(framework, source, grad, "grad");
  }
  framework.run(source, [&](const Context& context) {
    run_sparse(operation, pattern, arrays, parsed, context);
  });
  return nb::borrow<nb::any>(out.owner);
}

void coalesce_into(const Framework& framework, nb::handle entries, nb::handle values,
                   nb::handle indices, nb::handle sums, nb::handle count) {
  const Array x = framework.checked(values, "x");
  const Pattern pattern = to_pattern(framework, x, entries);
  const Coalesced out{view_beside(framework, x, indices, "the indices"),
                      view_beside(framework, x, sums, "the sums"),
                      view_beside(framework, x, count, "the count")};
  framework.run(x, [&](const Context& context) { coalesce(pattern, x.view, out, context); });
}

/// Returns the groups, as bytes; or None if the entries need none.
nb::object group(const Framework& framework, nb::handle entries, nb::handle dim) {
  const std::int64_t axis = parse_integer("dim", dim);
  const Array source = framework.checked(entries.attr("indices")[0], "index");
  const Pattern pattern = to_pattern(framework, source, entries);
  std::size_t size = 0;
  framework.run(source, [&](const Context& context) {
    // Under `softlight.prepare`, the memory must also suit the GPUs that are compiled for.
    size = std::max(size, prepared_sizes(pattern, axis, context).memory);
  });
  if (size == 0) return nb::none();
  const Array memory =
      framework.allocate(source, {static_cast<std::int64_t>(size)}, {1}, DType::u8);
  framework.run(source, [&](const Context& context) {
    prepare_pattern(pattern, axis, memory.view.data, size, context);
  });
  return memory.owner;
}

}  // namespace

void bind_sparse(nb::module_ module) {
  nb::enum_<Layout>(module, "Layout")
      .value("coo", Layout::coo)
      .value("csr", Layout::csr)
      .value("csc", Layout::csc)
      .value("segment_ids", Layout::segment_ids);
  module.def("run", run, "framework"_a, "options"_a, "entries"_a, "values"_a, "dtype"_a,
             "from_x"_a = true, "grad_entries"_a = nb::none(), "grad"_a = nb::none());
  module.def("coalesce", coalesce_into, "framework"_a, "entries"_a, "values"_a, "indices"_a,
             "sums"_a, "count"_a);
  module.def("group", group, "framework"_a, "entries"_a, "dim"_a.none());
}

}  // namespace softlight::python
