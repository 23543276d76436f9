// GPUs that launch nothing. A call on one goes through its checks and its planner, so no family
// needs code of its own for them. Each has a device index beyond any real one.
#pragma once

#include "cuda/gpu.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "softlight/options.hpp"

namespace softlight::cuda {
class Runner;
}

namespace softlight::cuda::jit {

/// A context whose calls put their kernels in the disk cache. Throws without NVRTC or a cache.
Context compiling_context(const DeviceInfo& device, Target target);

/// A context whose calls only check their arguments. It needs no NVRTC.
Context checking_context();

/// Null unless `index` is that of one of those contexts.
Runner* stand_in_runner(int index);

}  // namespace softlight::cuda::jit
