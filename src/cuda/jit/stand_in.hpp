// GPUs that launch nothing. A call on one goes through its checks and its planner, so they serve
// every kind of call with no code of its own. Each has a device index beyond any real one.
#pragma once

#include "cuda/gpu.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "softlight/options.hpp"

namespace softlight::cuda {
class Runner;
}

namespace softlight::cuda::jit {

/// Its calls put their kernels in the disk cache. Throws if there is no NVRTC or no cache.
Context compiling_context(const DeviceInfo& device, Target target);

/// Its calls only check their arguments. It needs no NVRTC.
Context checking_context();

/// Null unless `index` is that of one of those contexts.
Runner* stand_in_runner(int index);

}  // namespace softlight::cuda::jit
