// softlight._core.torch
#include "bindings.hpp"
#include "torch/eager.hpp"
#include "torch/threads.hpp"

namespace softlight::python {

void bind_torch(nb::module_ module) {
  watch_for_forks();
  const auto any = nb::arg().none();
  nb::class_<TorchEager>(module, "TorchEager")
      .def(nb::init<const Framework&, nb::object, nb::object, nb::object>(), nb::keep_alive<1, 2>())
      .def("may_be_transformed", &TorchEager::may_be_transformed)
      .def("forward", &TorchEager::forward, nb::arg(), any, any, any)
      .def("backward", &TorchEager::backward, nb::arg(), any, any, any, any, any);
  module.def("forward_and_save", [](const Framework& framework) {
    return nb::cpp_function([&framework](nb::handle ctx, nb::handle x, nb::handle request) {
      return forward_and_save(framework, ctx, x, request);
    });
  });
}

}  // namespace softlight::python
