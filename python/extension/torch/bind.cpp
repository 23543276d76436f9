// softlight._core.torch
#include "bindings.hpp"
#include "calls.hpp"
#include "torch/eager.hpp"
#include "torch/overrides.hpp"
#include "torch/requests.hpp"
#include "torch/routing.hpp"
#include "torch/shortcut.hpp"
#include "torch/threads.hpp"

namespace softlight::python {

void bind_torch(nb::module_ module) {
  watch_for_forks();
  const auto any = nb::arg().none();
  nb::class_<TorchEager>(module, "TorchEager")
      .def(nb::init<const Framework&, nb::object, nb::object, nb::object, nb::object>(),
           nb::keep_alive<1, 2>())
      .def("is_traced", [](const TorchEager& eager, nb::handle first,
                           nb::handle others) { return eager.is_traced(first, {&others, 1}); })
      .def("forward", &TorchEager::forward, nb::arg(), any, any, any)
      .def("backward", &TorchEager::backward, nb::arg(), any, any, any, any, any);
  module.def("forward_and_save", [](const Framework& framework) {
    return nb::cpp_function([&framework](nb::handle ctx, nb::handle x, nb::handle request) {
      return forward_and_save(framework, ctx, x, request);
    });
  });
  nb::class_<Keywords>(module, "Keywords").def(nb::init<Operation, nb::dict, nb::dict>());
  module.def("forward_shortcut", forward_shortcut);
  module.def("backward_shortcut", backward_shortcut);
  module.def("open_shortcuts_to", [](nb::handle eager) {
    open_shortcuts_to(nb::cast<const TorchEager&>(eager.inc_ref()));  // kept for good
  });
  module.def("has_internals", [] { return Aten::get() != nullptr; });
  module.def("numbers_of", numbers_of);
  module.def("check_shapes", check_shapes);
  module.def("override_dense", override_dense);
  module.def("fused_loss_pays", fused_loss_pays);
  module.def("dense_kernel_pays", [](const Framework& framework, bool log, bool backward,
                                     nb::handle tensor, std::int64_t dim) {
    const Operation forward = log ? Operation::log_softmax : Operation::softmax;
    const Array source = framework.input(tensor, "x");
    return dense_kernel_pays(backward ? backward_of(forward) : forward, source.view, dim,
                             source.device != Device::cpu());
  });
  module.def("dense_counts", dense_counts);
}

}  // namespace softlight::python
