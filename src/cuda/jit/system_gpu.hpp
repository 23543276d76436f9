// The real GPUs, and what `system_gpu` (cuda/gpu.hpp) asks of one.
#pragma once

#include "cuda/gpu.hpp"
#include "cuda/jit/driver.hpp"
#include "cuda/jit/nvrtc.hpp"

namespace softlight::cuda {
class Runner;
}

namespace softlight::cuda::jit {

/// The runner for the limits of the context that `stream` runs in now, on the GPU of that index. A
/// green context has fewer multiprocessors and smaller clusters than its device.
Runner& system_runner(int index, StreamHandle stream);

/// What a compiler has to suit for that device. Throws Missing if the device is too old.
Target target_of(DeviceHandle device);

/// The kernel that is compiled when a GPU with clusters is opened, to ask how large they may be.
KernelSource cluster_probe();

}  // namespace softlight::cuda::jit
