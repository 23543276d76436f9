// The bindings of softlight._core; their types are in softlight/_core/.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>

#include <string>
#include <vector>

#include "ambiguity.hpp"
#include "bindings.hpp"
#include "calls.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "operands.hpp"
#include "shutdown.hpp"

namespace softlight::python {
namespace {

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::value:
      return PyExc_ValueError;
    case ErrorKind::type:
      return PyExc_TypeError;
    case ErrorKind::index:
      return PyExc_IndexError;
    case ErrorKind::memory:
      return PyExc_MemoryError;
    default:
      return PyExc_RuntimeError;
  }
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  if (!exception) park_thread();  // no C++ exception, but the unwinding that ends a thread
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_SetString(exception_type(error.kind()), error.what());
  }
}

/// NVRTC may have come as a wheel.
void share_python_path() {
  std::vector<std::string> folders;
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(entry)) continue;
    const nb::bytes folder(nb::module_::import_("os").attr("fsencode")(entry));
    folders.emplace_back(folder.c_str());
  }
  cuda::jit::set_python_path(std::move(folders));
}

nb::list info_lines() {
  std::vector<InfoItem> items;
  {
    const nb::gil_scoped_release released;
    items = info();
  }
  nb::list lines;
  for (const InfoItem& item : items) {
    lines.append(nb::make_tuple(item.name.c_str(), item.value.c_str(), item.remedy.c_str()));
  }
  return lines;
}

void bind_request(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("f16", DType::f16)
      .value("bf16", DType::bf16)
      .value("f32", DType::f32)
      .value("f64", DType::f64);
  nb::enum_<Operation>(module, "Operation")
      .value("softmax", Operation::softmax)
      .value("softmin", Operation::softmin)
      .value("log_softmax", Operation::log_softmax)
      .value("logsumexp", Operation::logsumexp);
  const auto any = nb::arg().none();
  const auto off = nb::arg().none() = false;
  using Any = nb::handle;
  nb::class_<Request>(module, "Request")
      .def(
          nb::init<Operation, Any, Any, const nb::tuple&, Any, Any, Any, Any, Any, Any, Any, Any>(),
          nb::arg(), any, any, nb::arg(), any, any, any, any, any, off, off, off)
      .def_ro("return_undropped", &Request::return_undropped)
      .def_prop_ro("dim",
                   [](const Request& request) -> nb::object {
                     if (request.dim.is_all()) return nb::none();
                     return to_list(request.dim.list());
                   })
      .def_prop_ro("needs_x", &Request::needs_x)
      .def_prop_ro("lacks_seed", &Request::lacks_seed)
      .def("take_arrays", &Request::take_arrays);
  module.def("is_numeric_seed", [](Any seed) { return parse_philox(seed).has_value(); }, any);
  module.def("ambiguities", ambiguities, nb::arg(), any, nb::arg(), nb::arg());
}

template <auto make, class... More>
std::unique_ptr<Framework> from_hooks(nb::object array_type, decltype(Hooks::dtypes) dtypes,
                                      nb::object readable, nb::object allocate, More... more) {
  return make({std::move(array_type), std::move(dtypes), std::move(readable), std::move(allocate)},
              std::move(more)...);
}

void bind_frameworks(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Framework>(module, "Framework")
      .def_static("numpy", from_hooks<make_numpy>)
      .def_static("cupy", from_hooks<make_cupy, nb::object, nb::object>)
      .def_static("torch", from_hooks<make_torch>)
      .def("forward", forward, nb::arg(), any, any, any, any, nb::arg() = false)
      .def("backward", backward, nb::arg(), any, any, any, any, any, any, any)
      .def("draw_mask", draw_mask, nb::arg(), any, any, any)
      .def("check_bias", check_bias);
  module.def("dense_strides", [](nb::handle shape, nb::handle like_strides) {
    return to_list(dense_strides(to_dims(shape), to_dims(like_strides)));
  });
}

void bind(nb::module_& module) {
  // A Framework and the module that holds it refer to each other, and live until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  watch_for_shutdown();
  share_python_path();
  module.attr("version") = version();
  module.def("info", info_lines);
  bind_request(module);
  bind_frameworks(module);
  bind_preparing(module);
  bind_torch(module.def_submodule("torch"));
  bind_jax(module.def_submodule("jax"));
  bind_loss(module.def_submodule("loss"));
  bind_sparse(module.def_submodule("sparse"));
}

}  // namespace
}  // namespace softlight::python

NB_MODULE(_core, module) { softlight::python::bind(module); }
