// Kernels that stand in for ATen's dense softmax operators, below PyTorch's own autograd, and for
// its cross-entropy. They hand what they do not serve to the original kernel.
#pragma once

#include "torch/eager.hpp"

namespace softlight::python {

/// Both register kernels for a dispatch key, until the returned object is dropped. They return None
/// if this PyTorch lacks what they need. `eager` must outlive that object.
nb::object override_dense(const char* key);
nb::object override_loss(const char* key, const TorchEager& eager);

/// The loss; or None, if it must be PyTorch's.
nb::object switched_loss(const TorchEager& eager, nb::handle logits, nb::handle target,
                         nb::handle weight, std::int64_t reduction, std::int64_t ignore_index,
                         double label_smoothing);

/// For each operator's name, how many calls softlight and PyTorch have run so far.
nb::dict native_counts();

}  // namespace softlight::python
