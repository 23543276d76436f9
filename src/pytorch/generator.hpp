// Draws from PyTorch's CUDA generator with no launch. It needs libtorch's private functions, the
// layout of its generator and the workings of its kernel, as they are in PyTorch 2.11.
#pragma once

#include <optional>

#include "softlight/options.hpp"

namespace softlight::torch {

/// The two numbers of `torch.randint(2**63 - 1, (2,))` on that GPU, which leave its generator as
/// that call would. Nothing is drawn while the current stream is captured, since each replay must
/// draw anew, or if libtorch lacks something.
std::optional<Philox> draw_seed(int gpu);

}  // namespace softlight::torch
