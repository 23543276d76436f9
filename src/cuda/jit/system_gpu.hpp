// What `system_gpu` (cuda/gpu.hpp) asks of a device.
#pragma once

#include "cuda/gpu.hpp"
#include "cuda/jit/driver.hpp"
#include "cuda/jit/nvrtc.hpp"

namespace softlight::cuda::jit {

/// What a compiler has to suit for that device. Throws Missing if the device is too old.
Target target_of(DeviceHandle device);

/// The kernel that opening a GPU with clusters compiles, to ask how large they may be.
KernelSource cluster_probe();

}  // namespace softlight::cuda::jit
