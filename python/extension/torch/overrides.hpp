// Kernels that stand in for ATen's dense softmax operators, below PyTorch's own autograd, and for
// its cross-entropy. They hand what they do not serve to the original kernel.
#pragma once

#include "torch/eager.hpp"

namespace softlight::python {

/// Both register kernels for a dispatch key, until the returned object is dropped. They return None
/// if this PyTorch lacks what they need. `eager` must outlive that object.
nb::object override_dense(const char* key);
nb::object override_loss(const char* key, const TorchEager& eager);
/// Likewise. It sends a tensor with named axes straight to ATen's logsumexp, because PyTorch
/// refuses to pass such a tensor to a kernel that is registered from Python.
nb::object bypass_named_logsumexp();

/// The loss; or None, if it must be PyTorch's.
nb::object switched_loss(const TorchEager& eager, nb::handle logits, nb::handle target,
                         nb::handle weight, std::int64_t reduction, std::int64_t ignore_index,
                         double label_smoothing);

/// These take the arguments of ATen's operators of the same names, and likewise may return None.
nb::object switched_logsumexp(const TorchEager& eager, nb::handle tensor,
                              const std::vector<std::int64_t>& dim, bool keepdim);
nb::object switched_safe_softmax(const TorchEager& eager, nb::handle tensor, std::int64_t dim,
                                 nb::handle dtype);
nb::object switched_masked_softmax(const TorchEager& eager, nb::handle tensor, nb::handle mask,
                                   std::optional<std::int64_t> dim,
                                   std::optional<std::int64_t> mask_type);
nb::object switched_masked_softmax_backward(const TorchEager& eager, nb::handle grad_output,
                                            nb::handle output, nb::handle mask,
                                            std::optional<std::int64_t> dim);

/// For each operator's name, how many calls softlight and PyTorch have run so far.
nb::dict native_counts();

}  // namespace softlight::python
