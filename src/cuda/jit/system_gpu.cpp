#include "cuda/jit/system_gpu.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/jit/missing.hpp"
#include "cuda/jit/system_kernel.hpp"
#include "cuda/runner.hpp"

namespace softlight::cuda::jit {
namespace {

constexpr int oldest_arch = 75;

/// A device, or the part of it that a green context has.
class SystemGpu final : public Gpu {
 public:
  SystemGpu(DeviceContexts& contexts, Target target, const DeviceInfo& info)
      : contexts_(contexts), target_(target), info_(info), runner_(*this) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] Runner& runner() { return runner_; }

  std::unique_ptr<Kernel> load(const KernelSource& source) override {
    return std::make_unique<SystemKernel>(contexts_, target_, source);
  }

 private:
  DeviceContexts& contexts_;
  Target target_;
  DeviceInfo info_;
  Runner runner_;
};

/// Throws if no kernel could be compiled, before a context takes any of the GPU's memory.
Target compilable_target(int index) {
  const Target target = target_of(driver().device(index));
  find_nvrtc(target);
  return target;
}

class OpenDevice {
 public:
  explicit OpenDevice(int index) : target_(compilable_target(index)), contexts_(index) {
    if (attribute(device_has_clusters) != 0) {
      // The driver gives the largest cluster only for a given kernel. Each block of this probe
      // fills a multiprocessor, so the answer holds for any other kernel.
      KernelSource source = cluster_probe();
      source.threads = attribute(device_max_threads_per_block);
      source.shared_bytes = attribute(device_shared_per_block_opt_in);
      source.cluster = largest_portable_cluster + 1;
      probe_.emplace(contexts_, target_, source);
    }
    whole_ = &measure(contexts_.primary(), nullptr, attribute(device_multiprocessors));
  }

  [[nodiscard]] SystemGpu& whole() const { return *whole_; }

  SystemGpu& for_stream(StreamHandle stream) {
    const StreamContext where = contexts_.of(stream);
    if (contexts_.is_primary(where)) return *whole_;
    ContextHandle context = where.context;
    if (where.green != nullptr) {
      driver_.check(driver_.cuCtxFromGreenCtx(&context, where.green), "cuCtxFromGreenCtx");
    }
    // A new context may get the handle of a destroyed one, but not its id.
    const std::pair key(context, driver_.id(context));
    const std::scoped_lock lock(mutex_);
    SystemGpu*& gpu = by_context_[key];
    if (gpu == nullptr) {
      gpu = &measure(context, is_default(stream) ? nullptr : stream, multiprocessors_of(context));
    }
    return *gpu;
  }

 private:
  [[nodiscard]] int attribute(int which) const {
    return driver_.attribute(contexts_.device(), which);
  }

  /// A driver that cannot report this has no green contexts.
  [[nodiscard]] int multiprocessors_of(ContextHandle context) const {
    const OutsideCapture outside;
    DeviceResource resource;
    const bool told =
        driver_.cuCtxGetDevResource != nullptr &&
        driver_.cuCtxGetDevResource(context, &resource, resource_multiprocessors) == success;
    return told ? static_cast<int>(resource.multiprocessors) : whole_->info().multiprocessors;
  }

  /// Contexts with the same limits share their plans and kernels.
  SystemGpu& measure(ContextHandle context, StreamHandle stream, int multiprocessors) {
    const BoundContext bound(driver_, context);
    const int largest = probe_ ? std::min(probe_->largest_cluster(stream), multiprocessors) : 1;
    const DeviceInfo info{
        .arch = target_.arch,
        .multiprocessors = multiprocessors,
        .threads_per_multiprocessor = attribute(device_threads_per_multiprocessor),
        .shared_per_block = attribute(device_shared_per_block_opt_in),
        .max_cluster = static_cast<int>(std::bit_floor<unsigned>(std::max(largest, 1))),
        .max_grid = attribute(device_max_grid_x)};
    const std::pair limits(multiprocessors, info.max_cluster);
    return by_limits_.try_emplace(limits, contexts_, target_, info).first->second;
  }

  const Driver& driver_ = driver();
  Target target_;
  DeviceContexts contexts_;
  std::optional<SystemKernel> probe_;
  SystemGpu* whole_ = nullptr;
  std::mutex mutex_;
  std::map<std::pair<int, int>, SystemGpu> by_limits_;
  std::map<std::pair<ContextHandle, ContextId>, SystemGpu*> by_context_;
};

OpenDevice& open_device(int index) {
  struct Slot {
    std::atomic<OpenDevice*> device;
    std::mutex opening;
  };
  // Never destroyed: other threads, and captured graphs, may still launch while the process exits.
  static auto& slots = *new std::vector<Slot>(driver().device_count());
  if (static_cast<std::size_t>(index) >= slots.size()) driver().check_index(index);
  Slot& slot = slots[index];
  if (OpenDevice* device = slot.device.load(std::memory_order_acquire)) return *device;
  const std::scoped_lock lock(slot.opening);
  if (slot.device == nullptr) slot.device = new OpenDevice(index);
  return *slot.device;
}

}  // namespace

Runner& system_runner(int index, StreamHandle stream) {
  return open_device(index).for_stream(stream).runner();
}

KernelSource cluster_probe() {
  return {.name = "cluster_probe", .text = "extern \"C\" __global__ void cluster_probe(int) {}\n"};
}

Target target_of(DeviceHandle device) {
  const int arch = driver().arch(device);
  if (arch < oldest_arch) {
    throw Missing(driver().name(device) + " (sm_" + std::to_string(arch) + ") is too old",
                  "Use a GPU of sm_75 (Turing) or newer, or the CPU");
  }
  return {.arch = arch, .driver_version = driver().version()};
}

}  // namespace softlight::cuda::jit

namespace softlight::cuda {

Gpu& system_gpu(int index) { return jit::open_device(index).whole(); }

}  // namespace softlight::cuda
