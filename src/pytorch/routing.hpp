// The shapes that the switch leaves to PyTorch, because softlight would be slower on them.
// `softlight bench switch switch-cpu` measures what these rules are for.
#pragma once

#include "softlight/softlight.hpp"

namespace softlight::torch {

/// Whether a fused cross-entropy beats PyTorch's own on softlight's log_softmax. The classes are
/// along the second axis, if there is one.
bool fused_loss_pays(const ConstView& logits, bool on_gpu);

/// Whether softlight's kernel is at least as fast as ATen's. `source` is x or y; it is not read.
bool dense_kernel_pays(Operation operation, const ConstView& source, std::int64_t dim, bool on_gpu);

/// The same for ATen's masked softmax and its gradient.
bool masked_kernel_pays(Operation operation, const ConstView& source, std::int64_t dim,
                        bool on_gpu);

}  // namespace softlight::torch
