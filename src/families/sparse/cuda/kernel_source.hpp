// The translation unit of a sparse kernel.
#pragma once

#include "cuda/gpu.hpp"
#include "families/sparse/device/plan.hpp"

namespace softlight::cuda::segmented {

/// For people: the step with its formula, and its schedule.
std::string work_of(const Plan& plan);
std::string to_string(const Plan& plan);

KernelSource kernel_source(const Plan& plan);

}  // namespace softlight::cuda::segmented
