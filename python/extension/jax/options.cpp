#include "jax/options.hpp"

#include "core/checks.hpp"
#include "framework.hpp"

namespace softlight::python::jax {
namespace {

/// With axes of size 1 between the batch's and its own, so that it has `rank`.
std::optional<View> padded(const std::optional<View>& given, int batch_rank, int rank) {
  if (!given || batch_rank == 0) return given;
  View view(given->data, given->dtype, {});
  for (int axis = 0; axis < given->shape.size(); ++axis) {
    view.shape.push_back(given->shape[axis]);
    view.strides.push_back(given->strides[axis]);
    for (int added = given->shape.size(); axis == batch_rank - 1 && added < rank; ++added) {
      view.shape.push_back(1);
      view.strides.push_back(0);
    }
  }
  return view;
}

Axes read_dim(const Call& call, int rank) {
  const std::optional<Dims> listed = call.integers("dim");
  const Axes dim = listed ? Axes(*listed) : Axes::all();
  const int batch_rank = call.batch_rank();
  if (batch_rank == 0) return dim;
  const AxisSet own = resolve_axes(dim, rank - batch_rank);
  Dims shifted;
  for (int axis = batch_rank; axis < rank; ++axis) {
    if (own[axis - batch_rank]) shifted.push_back(axis);
  }
  return shifted;
}

}  // namespace

nb::dict to_attributes(const Options& options) {
  nb::dict attributes;
  if (!options.dim.is_all()) attributes["dim"] = nb::tuple(to_list(options.dim.list()));
  attributes["scale"] = options.scale;
  attributes["temperature"] = options.temperature;
  attributes["dropout"] = options.dropout;
  attributes["empty_is_nan"] = options.empty == Empty::nan;
  attributes["batch_invariant"] = options.batch_invariant;
  attributes["causal"] = options.causal;
  if (options.softcap) attributes["softcap"] = *options.softcap;
  if (options.sink) attributes["sink"] = *options.sink;
  if (options.diagonal) attributes["diagonal"] = *options.diagonal;
  if (options.window) {
    attributes["window"] = nb::make_tuple(options.window->left, options.window->right);
  }
  return attributes;
}

Options read_options(const Call& call, const View& x) {
  const int rank = x.shape.size();
  const auto broadcast = [&](const char* name) {
    return padded(call.array(name), call.batch_rank(), rank);
  };
  const auto per_row = [&](const char* name) {
    const std::optional<View> view = call.array(name);
    const bool is_scalar = view && view->shape.size() == call.batch_rank();
    return is_scalar ? padded(view, call.batch_rank(), rank) : view;
  };
  Options options;
  options.dim = read_dim(call, rank);
  options.scale = call.number("scale").value_or(1);
  options.temperature = call.number("temperature").value_or(1);
  options.dropout = call.number("dropout").value_or(0);
  options.empty = call.flag("empty_is_nan") ? Empty::nan : Empty::zero;
  options.batch_invariant = call.flag("batch_invariant");
  options.causal = call.flag("causal");
  options.softcap = call.number("softcap");
  options.sink = call.number("sink");
  options.diagonal = call.integer("diagonal");
  if (const auto window = call.integers("window")) options.window = {(*window)[0], (*window)[1]};

  options.bias = {broadcast("bias"), broadcast("second_bias")};
  options.mask = broadcast("mask");
  options.row_temperature = per_row("temperature");
  options.row_sink = per_row("sink");
  options.lengths = per_row("lengths");
  if (const auto seed = call.wide_array("seed", DType::i64)) options.seed = ConstView(*seed);
  options.lse = per_row("lse");
  options.grad_lse = per_row("grad_lse");
  options.grad_bias = {broadcast("grad_bias"), broadcast("grad_second_bias")};
  options.grad_temperature = per_row("grad_temperature");
  options.grad_sink = per_row("grad_sink");
  options.undropped = call.array("undropped");
  options.sink_probability = per_row("sink_probability");
  options.saved_sink_probability = per_row("saved_sink_probability");
  return options;
}

}  // namespace softlight::python::jax
