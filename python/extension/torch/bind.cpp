// softlight._core.torch
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "pytorch/operators.hpp"
#include "pytorch/routing.hpp"
#include "torch/eager.hpp"
#include "torch/overrides.hpp"

namespace softlight::python {
namespace {

bool kernel_pays(const Framework& framework, bool log, bool backward, nb::handle tensor,
                 std::int64_t dim) {
  const Operation forward = log ? Operation::log_softmax : Operation::softmax;
  const Operation back = log ? Operation::log_softmax_backward : Operation::softmax_backward;
  const Array source = framework.checked(tensor, "x");
  return torch::dense_kernel_pays(backward ? back : forward, source.view, dim,
                                  source.device != Device::cpu());
}

void register_kernels() {
  const TorchInternals* internals = TorchInternals::get();
  torch::register_kernels(internals != nullptr ? *internals : torch::StableAbi::get());
}

}  // namespace

void bind_torch(nb::module_ module) {
  nb::class_<Recorded>(module, "Recorded").def("describe", &Recorded::describe);
  nb::class_<TorchEager, Eager>(module, "TorchEager")
      .def(nb::init<const Framework&, nb::handle>(), "framework"_a, "hooks"_a,
           nb::keep_alive<1, 2>())
      .def("is_traced", &TorchEager::is_traced,
           nb::sig("def is_traced(self, tensors: tuple, /) -> bool"))
      .def("backward", &TorchEager::backward,
           nb::sig("def backward(self, recorded: Recorded, saved: object, grads: object, /) "
                   "-> typing.Any"))
      .def("switched_loss", switched_loss, "logits"_a, "target"_a, "weight"_a = nb::none(),
           "reduction"_a = 1, "ignore_index"_a = -100, "label_smoothing"_a = 0.0)
      .def("switched_logsumexp", switched_logsumexp, "x"_a, "dim"_a, "keepdim"_a = false)
      .def("switched_safe_softmax", switched_safe_softmax, "x"_a, "dim"_a, "dtype"_a = nb::none())
      .def("switched_masked_softmax", switched_masked_softmax, "x"_a, "mask"_a,
           "dim"_a = nb::none(), "mask_type"_a = nb::none())
      .def("switched_masked_softmax_backward", switched_masked_softmax_backward, "grad"_a, "y"_a,
           "mask"_a, "dim"_a = nb::none());
  module.def("node_forward", node_forward, "saving_hooks"_a, "take_notes"_a);
  module.def("has_internals", [] { return TorchInternals::get() != nullptr; });
  module.def("is_tested_release", is_tested_release, "version"_a);
  module.def("operator_schemas", torch::operator_schemas);
  module.def("register_kernels", register_kernels);
  module.def("override_dense", override_dense, "key"_a);
  module.def("override_loss", override_loss, "key"_a, "eager"_a);
  module.def("bypass_named_logsumexp", bypass_named_logsumexp);
  module.def("dense_kernel_pays", kernel_pays, "framework"_a, "log"_a, "backward"_a, "tensor"_a,
             "dim"_a);
  module.def("native_counts", native_counts,
             nb::sig("def native_counts() -> dict[str, tuple[int, int]]"));
}

}  // namespace softlight::python
