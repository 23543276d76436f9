// Stands in for NVRTC: builds a kernel's source for the host, against the host twin of ptx.cuh.
#pragma once

#include "cuda/gpu.hpp"
#include "emulation/machine.hpp"

namespace softlight::emulation {

/// Compiled kernels are kept in the build folder, and shared between processes.
Entry& compile_for_host(const cuda::KernelSource& source);

}  // namespace softlight::emulation
