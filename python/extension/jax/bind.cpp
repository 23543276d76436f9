// softlight._core.jax
#include <nanobind/stl/string_view.h>

#include <deque>

#include "bindings.hpp"
#include "calls.hpp"
#include "cuda/jit/stand_in.hpp"
#include "jax/dense.hpp"
#include "jax/options.hpp"
#include "jax/xla.hpp"
#include "numpy_types.hpp"
#include "softlight/prepare.hpp"

namespace softlight::python {
namespace {

/// Runs a handler on arrays that have only a shape and a dtype, for the errors that it raises.
void check(std::string_view handler, const nb::dict& arrays, const nb::dict& attributes) {
  std::deque<Dims> lists;
  const auto keep = [&lists](nb::handle sequence) {
    const Dims& kept = lists.emplace_back(to_dims(sequence));
    return std::span(kept.begin(), kept.end());
  };
  std::vector<jax::Buffer> buffers;
  for (const auto [key, array] : arrays) {
    const char* name = nb::cast<const char*>(key);
    const nb::object dtype = array.attr("dtype");
    const std::optional<DType> type = from_numpy_dtype(dtype);
    if (!type && !dtype.equal(nb::str("uint32"))) {
      throw Error(ErrorKind::type, std::string(name) + " has dtype " + nb::str(dtype).c_str() +
                                       ", which is not allowed");
    }
    const nb::object shape = array.attr("shape");
    Framework::check_rank(static_cast<int>(nb::len(shape)), name);
    buffers.push_back({name, placeholder(), type, keep(shape)});
  }
  std::vector<std::pair<std::string_view, jax::Attribute>> values;
  for (const auto [key, value] : attributes) {
    jax::Attribute& held = values.emplace_back(nb::cast<std::string_view>(key), 0.0).second;
    if (nb::isinstance<nb::float_>(value)) {
      held = nb::cast<double>(value);
    } else if (nb::isinstance<nb::tuple>(value)) {
      held = keep(value);
    } else {
      held = nb::cast<std::int64_t>(nb::int_(value));
    }
  }
  const jax::Call call(std::move(buffers), std::move(values), {});
  jax::handlers().at(std::string(handler))(call, cuda::jit::checking_context());
}

/// What the front end needs of a request, for an x of `shape`.
nb::dict describe(const Request& request, nb::handle shape) {
  if (request.accumulate) {
    throw Error(ErrorKind::value, "accumulate is set, but JAX arrays cannot be written to");
  }
  Framework::check_rank(static_cast<int>(nb::len(shape)), "x");
  const Dims sizes = to_dims(shape);
  const auto reduced = [&](bool keepdim) {
    return nb::tuple(to_list(reduced_shape(sizes, request.dim, keepdim)));
  };
  const Options options = request.options();
  const auto* philox = std::get_if<Philox>(&options.seed);
  const bool reduces = request.operation == Operation::logsumexp;
  nb::dict facts;
  facts["attributes"] = jax::to_attributes(options);
  facts["forward"] = static_cast<int>(request.operation);
  facts["backward"] = static_cast<int>(backward_of(request.operation));
  facts["result_shape"] = reduces ? reduced(request.keepdim) : nb::tuple(shape);
  facts["row_shape"] = reduced(false);
  facts["return_lse"] = request.return_lse;
  facts["seed"] = philox ? nb::object(nb::make_tuple(philox->seed, philox->offset)) : nb::none();
  return facts;
}

/// The arguments of `dropout_mask` that are no arrays.
nb::tuple parse_mask_call(nb::handle chance, nb::handle seed) {
  const double dropout = parse_chance(chance);
  const std::optional<Philox> philox = parse_philox(seed);
  return nb::make_tuple(
      dropout, philox ? nb::object(nb::make_tuple(philox->seed, philox->offset)) : nb::none());
}

}  // namespace

void bind_jax(nb::module_ module) {
  jax::handlers()["dense"] = jax::run_dense;
  jax::handlers()["dropout_mask"] = jax::run_dropout_mask;
  nb::dict entry_points;
#ifdef SOFTLIGHT_HAS_XLA
  entry_points["cpu"] = nb::capsule(jax::cpu_entry_point());
  entry_points["CUDA"] = nb::capsule(jax::cuda_entry_point());
#endif
  module.attr("entry_points") = entry_points;
  module.def("handler_names", [] {
    nb::list names;
    for (const auto& [name, handler] : jax::handlers()) names.append(name.c_str());
    return names;
  });
  module.def("check", check);
  module.def("check_saved", check_saved, nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("describe", describe);
  module.def("parse_mask_call", parse_mask_call, nb::arg().none(), nb::arg().none());
}

}  // namespace softlight::python
