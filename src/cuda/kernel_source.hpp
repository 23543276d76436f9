// A Plan as text.
#pragma once

#include <string>

#include "cuda/device/plan.hpp"
#include "cuda/gpu.hpp"

namespace softlight::cuda {

/// The schedule in a few words, for people.
std::string to_string(const Plan& plan);

/// Its initialiser in C++, for a kernel of a family's own.
std::string to_source(const Plan& plan);

KernelSource kernel_source(const Plan& plan);

/// For `dropout_mask`, which needs no plan.
KernelSource mask_kernel_source();

}  // namespace softlight::cuda
