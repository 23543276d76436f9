// Writes a Plan as text: a kernel's source, or a description for people.
#pragma once

#include <string>

#include "cuda/device/plan.hpp"
#include "cuda/gpu.hpp"

namespace softlight::cuda {

/// The schedule in a few words, for people.
std::string to_string(const Plan& plan);

/// The plan as a C++ initialiser, for a family's own kernel.
std::string to_source(const Plan& plan);

KernelSource kernel_source(const Plan& plan);

/// For `dropout_mask`, which needs no plan.
KernelSource mask_kernel_source();

}  // namespace softlight::cuda
