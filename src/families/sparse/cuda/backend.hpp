// The GPU's primitives for sparse calls, on any Gpu.
#pragma once

#include <memory>

#include "cuda/runner.hpp"
#include "families/sparse/backend.hpp"
#include "families/sparse/cuda/tuning.hpp"

namespace softlight::cuda::segmented {

/// `runner` holds the kernels. Tests pass small tiles, so that small inputs cross many.
std::unique_ptr<sparse::Backend> make_backend(Runner& runner, void* stream,
                                              const Tuning& tuning = {});

}  // namespace softlight::cuda::segmented
