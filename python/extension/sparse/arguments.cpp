#include "sparse/arguments.hpp"

#include <algorithm>
#include <utility>

#include "core/checks.hpp"
#include "operands.hpp"

namespace softlight::python {
namespace {

/// The first option that is set and that only dense arrays take, or null.
const char* dense_option(Request& request) {
  const Options options = request.options();
  const nb::object arrays = request.take_arrays();
  const auto has = [&arrays](int place) { return !arrays.is_none() && !arrays[place].is_none(); };
  const auto given = std::to_array<std::pair<bool, const char*>>({
      {has(0), "bias"},
      {has(1), "a temperature array"},
      {has(2) || options.sink, "sink"},
      {has(3), "mask"},
      {has(4), "lengths"},
      {request.return_undropped, "return_undropped or undropped"},
      {options.dropout != 0, "dropout"},
      {has(5) || options.seed.index() != 0, "seed"},
      {options.softcap.has_value(), "softcap"},
      {options.causal, "causal"},
      {options.window.has_value(), "window"},
      {options.diagonal.has_value(), "diagonal"},
      {options.accumulate, "accumulate"},
      {options.empty != Empty::zero, "empty"},
      {options.batch_invariant, "batch_invariant"},
      {request.return_lse, "return_lse"},
  });
  const auto* found = std::ranges::find_if(given, &std::pair<bool, const char*>::first);
  return found == given.end() ? nullptr : found->second;
}

bool same_view(const ConstView& first, const ConstView& second) {
  return first.data == second.data && first.dtype == second.dtype && first.shape == second.shape &&
         first.strides == second.strides;
}

}  // namespace

SparseCall::SparseCall(nb::handle call) {
  const auto [dim, logarithm, scale, temperature, empty_is_nan] = unpack<5>(call);
  log = parse_flag("log", logarithm);
  options.dim = parse_integer("dim", dim);
  options.scale = parse_number("scale", scale);
  options.temperature = parse_number("temperature", temperature);
  options.empty = empty_is_nan.is(Py_True) ? Empty::nan : Empty::zero;
}

Operation SparseCall::forward() const { return log ? Operation::log_softmax : Operation::softmax; }

Operation SparseCall::backward() const {
  return log ? Operation::log_softmax_backward : Operation::softmax_backward;
}

nb::tuple sparse_call_of(Request& request) {
  if (request.operation == Operation::logsumexp) {
    throw Error(ErrorKind::type, "x has a sparse or nested layout; logsumexp needs a dense array");
  }
  if (const char* name = dense_option(request)) {
    refuse(name,
           "was given with a sparse or nested array, which takes only scale, a scalar temperature "
           "and dtype");
  }
  if (request.dim.is_all() || request.dim.list().size() != 1) {
    const std::string given = request.dim.is_all() ? "None" : to_string(request.dim.list());
    refuse("dim", "is " + given + "; for a sparse or nested array it must be one axis");
  }
  const Options options = request.options();
  const double sign = request.operation == Operation::softmin ? -1 : 1;
  return nb::make_tuple(request.dim.list()[0], request.operation == Operation::log_softmax,
                        sign * options.scale, options.temperature);
}

Pattern to_pattern(const Framework& framework, const Array& source, nb::handle entries) {
  const auto [layout, shape, offsets, indices, coalesced, segments, groups, grouped_dim] =
      unpack<8>(entries);
  Framework::check_rank(static_cast<int>(nb::len(shape)), "x");
  Pattern pattern{.layout = nb::cast<Layout>(layout),
                  .shape = to_dims(shape),
                  .coalesced = coalesced.is(Py_True)};
  if (!offsets.is_none()) pattern.offsets = operand_view(framework, source, offsets, "offsets");
  for (const nb::handle index : indices) {
    pattern.indices.emplace_back(operand_view(framework, source, index, "index"));
  }
  if (!segments.is_none()) pattern.segments = parse_integer("num_segments", segments);
  if (!groups.is_none()) {
    const View bytes = operand_view(framework, source, groups, "the prepared pattern");
    if (bytes.dtype != DType::u8 || bytes.strides != Dims{1}) {
      refuse("the prepared pattern", "is not one run of bytes; it must be as it was made");
    }
    pattern.groups = Groups{bytes.data, static_cast<std::size_t>(bytes.shape[0]),
                            parse_integer("dim", grouped_dim)};
  }
  return pattern;
}

bool same_arrays(const Pattern& first, const Pattern& second) {
  return first.layout == second.layout && first.shape == second.shape &&
         (!first.offsets || same_view(*first.offsets, second.offsets.value())) &&
         std::ranges::equal(first.indices, second.indices, same_view);
}

}  // namespace softlight::python
