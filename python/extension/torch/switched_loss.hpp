// The switch's kernel for `aten::cross_entropy_loss`. It stands above autograd, since ATen composes
// that loss of others. It is in C++ because a loss that it leaves to PyTorch must lose little time.
#pragma once

#include "torch/eager.hpp"

namespace softlight::python {

/// The loss; or None, if it must be PyTorch's.
nb::object switched_loss(const TorchEager& eager, nb::handle logits, nb::handle target,
                         nb::handle weight, std::int64_t reduction, std::int64_t ignore_index,
                         double label_smoothing);

}  // namespace softlight::python
