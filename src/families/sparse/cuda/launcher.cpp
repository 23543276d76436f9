#include "families/sparse/cuda/launcher.hpp"

#include <algorithm>

#include "families/sparse/cuda/kernel_source.hpp"

namespace softlight::cuda::segmented {

void Launcher::launch(const Plan& plan, Index blocks, const void* arguments,
                      Index& first_block) const {
  const Kernel& kernel = registry.kernel(plan, [&plan] { return kernel_source(plan); });
  registry.report([&] {
    return std::pair(work_of(plan), to_string(plan) + " blocks=" + std::to_string(blocks));
  });
  const Index most = registry.device().max_grid;
  for (first_block = 0; first_block < blocks; first_block += most) {
    kernel.launch(std::min(most, blocks - first_block), arguments, stream);
  }
}

void Launcher::clear(char* data, std::size_t bytes) const {
  const Plan plan{.step = Step::clear, .run = 4};
  const Index packs = ceil_divide(static_cast<Index>(bytes), pack_bytes);
  launch(plan, ceil_divide(packs, plan.tile()), ClearArguments{0, data, packs});
}

void Launcher::occupy(Plan& plan, int threads, int registers) const {
  constexpr int register_file = 1 << 16;
  constexpr int most_blocks = 16;
  const DeviceInfo& device = registry.device();
  plan.warps = threads / warp_size;
  // More blocks than shared memory holds would cap the registers for nothing.
  const int by_shared = device.shared_per_block / std::max(1, SharedParts(plan).total);
  const int resident = std::min(register_file / registers, device.threads_per_multiprocessor);
  plan.min_blocks = std::clamp(std::min(resident / threads, by_shared), 1, most_blocks);
}

}  // namespace softlight::cuda::segmented
