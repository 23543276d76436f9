// The translation unit of a sparse kernel.
#pragma once

#include "cuda/gpu.hpp"
#include "families/sparse/device/plan.hpp"

namespace softlight::cuda::segmented {

KernelSource kernel_source(const Plan& plan);

}  // namespace softlight::cuda::segmented
