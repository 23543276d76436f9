// The bindings of softlight._core.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <string>
#include <vector>

#include "bindings.hpp"
#include "bound_call.hpp"
#include "cuda/jit/cache.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "softlight/prepare.hpp"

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
  if (!exception) park_thread();  // not a C++ exception: the thread is being ended
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_SetString(exception_type(error.kind()), error.what());
  }
}

/// Tells the library where to look for an NVRTC that was installed as a wheel.
void share_python_path() {
  std::vector<std::string> folders;
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(entry)) continue;
    const nb::bytes folder(nb::module_::import_("os").attr("fsencode")(entry));
    folders.emplace_back(folder.c_str());
  }
  cuda::jit::set_python_path(std::move(folders));
}

/// Decodes leniently, since the text may hold a path that is not UTF-8.
nb::object to_text(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::list info_lines() {
  std::vector<InfoItem> items;
  {
    const nb::gil_scoped_release released;
    items = info();
  }
  nb::list lines;
  for (const InfoItem& item : items) {
    lines.append(nb::make_tuple(to_text(item.name), to_text(item.value), to_text(item.remedy)));
  }
  return lines;
}

nb::tuple cache_usage() {
  const auto cache = cuda::jit::DiskCache::from_environment();
  const auto usage = cache.usage();
  const nb::bytes folder(cache.folder().data(), cache.folder().size());
  return nb::make_tuple(folder, usage.files, usage.bytes, cache.limit());
}

void bind_preparing(nb::module_& module) {
  const auto begin = [](const std::string& gpu, bool computes) {
    return cuda::jit::begin_preparing(prepare(gpu), computes);
  };
  module.def("begin_preparing", begin, "gpu"_a, "computes"_a,
             nb::call_guard<nb::gil_scoped_release>());
  module.def("end_preparing", cuda::jit::end_preparing, "ticket"_a);
  module.def("cache_usage", cache_usage,
             nb::sig("def cache_usage() -> tuple[bytes, int, int, int]"));
  module.def("clear_cache", [] { cuda::jit::DiskCache::from_environment().clear(); });
}

/// Runs a Call as it is, unseen by autograd, and returns all outputs by name, hidden ones included.
nb::dict outputs_of(const Eager& eager, nb::handle given) {
  BoundCall call(eager.framework, given);
  call.run();
  nb::dict outputs;
  for (const Output& output : call.family.outputs(call)) {
    outputs[call.family.name_of(output.slot).c_str()] = call.owner(output.slot);
  }
  return outputs;
}

/// Runs a Call whose arrays Python has made readable, and returns its visible outputs.
nb::tuple make_call(const Eager& eager, nb::handle given) {
  BoundCall call(eager.framework, given);
  const nb::object result = eager.finish(call);
  if (!result.is_valid()) refuse("this call", "cannot be recorded by autograd");
  return nb::isinstance<nb::tuple>(result) ? nb::borrow<nb::tuple>(result) : nb::make_tuple(result);
}

void bind_calls(nb::module_& module) {
  nb::class_<Hooks>(module, "Hooks")
      .def(nb::init<nb::object, decltype(Hooks::dtypes), nb::object, nb::object, nb::object>(),
           "array_type"_a, "dtypes"_a, "allocate"_a, "current_stream"_a = nb::none(),
           "allocate_bytes"_a = nb::none());
  nb::class_<Framework>(module, "Framework")
      .def_static("numpy", make_numpy)
      .def_static("cupy", make_cupy)
      .def_static("torch", make_torch);
  nb::class_<Eager>(module, "Eager")
      .def(nb::init<const Framework&>(), "framework"_a, nb::keep_alive<1, 2>())
      .def("outputs", outputs_of,
           nb::sig("def outputs(self, call: object, /) -> dict[str, typing.Any]"))
      .def("call", make_call, nb::sig("def call(self, call: object, /) -> tuple[typing.Any, ...]"));
}

void bind(nb::module_& module) {
  // A Framework and the module that holds it refer to each other, and live until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  watch_for_shutdown();
  share_python_path();
  module.attr("version") = version();
  module.def("info", info_lines, nb::sig("def info() -> list[tuple[str, str, str]]"));
  bind_calls(module);
  bind_binder(module);
  bind_tables(module);
  bind_preparing(module);
  bind_torch(module.def_submodule("torch"));
#ifdef SOFTLIGHT_HAS_XLA
  bind_jax(module.def_submodule("jax"));
#endif
  bind_sparse(module.def_submodule("sparse"));
}

}  // namespace
}  // namespace softlight::python

NB_MODULE(_core, module) { softlight::python::bind(module); }
