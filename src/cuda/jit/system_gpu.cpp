#include "cuda/jit/system_gpu.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/jit/compiler.hpp"
#include "cuda/jit/missing.hpp"

namespace softlight::cuda::jit {
namespace {

constexpr int oldest_arch = 75;
constexpr int oldest_arch_to_start_early = 90;
constexpr int largest_portable_cluster = 8;

/// While any thread captures a graph, the driver refuses calls that it could not replay, unless
/// the calling thread says that they are no part of the graph.
class OutsideCapture {
 public:
  OutsideCapture() { exchange(); }
  ~OutsideCapture() { exchange(); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  void exchange() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

  const Driver& driver_ = driver();
  int mode_ = capture_mode_relaxed;
};

struct OpenDevice {
  int index;
  DeviceHandle handle;
  Target target;
  ContextHandle primary;
};

/// Its code is never unloaded, since a captured graph may outlive this object.
class SystemKernel final : public Kernel {
 public:
  SystemKernel(const OpenDevice& device, const KernelSource& source)
      : device_(device), threads_(source.threads), shared_bytes_(source.shared_bytes) {
    const std::string cubin = cached_cubin(source, device.target);
    const BoundContext bound(driver_, device.primary);
    const OutsideCapture outside;
    LibraryHandle library = nullptr;
    driver_.check(
        driver_.cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "cuLibraryLoadData");
    driver_.check(driver_.cuLibraryGetKernel(&kernel_, library, source.name.c_str()),
                  "cuLibraryGetKernel");
    if (source.shared_bytes > 0) set(kernel_max_dynamic_shared, source.shared_bytes);
    if (source.cluster > largest_portable_cluster) set(kernel_non_portable_cluster, 1);
    // The driver loads lazily; this makes it happen here, and not in the first launch.
    driver_.check(driver_.cuKernelGetFunction(&in_primary_, kernel_), "cuKernelGetFunction");
    if (source.cluster > 1) {
      attributes_[attribute_count_++] = {.id = launch_cluster_dimension,
                                         .value = {static_cast<unsigned>(source.cluster), 1, 1}};
    }
    if (source.starts_early && device.target.arch >= oldest_arch_to_start_early) {
      attributes_[attribute_count_++] = {.id = launch_programmatic_serialization, .value = {1}};
    }
  }

  void launch(std::int64_t blocks, const void* arguments, void* stream) const override {
    ContextHandle context = device_.primary;
    if (reinterpret_cast<std::uintptr_t>(stream) > last_default_stream) {
      driver_.check(driver_.cuStreamGetCtx(stream, &context), "cuStreamGetCtx");
    }
    const BoundContext bound(driver_, context);
    if (context != device_.primary) check_current_device();
    LaunchConfig config = configure(blocks, stream);
    config.attributes = attributes_.data();
    config.attribute_count = attribute_count_;
    void* parameter = const_cast<void*>(arguments);
    // Given the kernel, the driver would look its function up at every launch.
    void* function = context == device_.primary ? in_primary_ : kernel_;
    driver_.check(driver_.cuLaunchKernelEx(&config, function, &parameter, nullptr),
                  "cuLaunchKernelEx");
  }

  [[nodiscard]] int largest_cluster() const {
    const BoundContext bound(driver_, device_.primary);
    const OutsideCapture outside;
    const LaunchConfig config = configure(1024, nullptr);
    int size = 0;
    driver_.check(driver_.cuOccupancyMaxPotentialClusterSize(&size, in_primary_, &config),
                  "cuOccupancyMaxPotentialClusterSize");
    return std::max(size, 1);
  }

 private:
  void set(int attribute, int value) const {
    driver_.check(driver_.cuKernelSetAttribute(attribute, value, kernel_, device_.handle),
                  "cuKernelSetAttribute");
  }

  [[nodiscard]] LaunchConfig configure(std::int64_t blocks, void* stream) const {
    if (blocks < 1 || blocks > INT32_MAX) {
      throw Error(ErrorKind::value,
                  "a launch of " + std::to_string(blocks) + " blocks; 1 to 2147483647 are allowed");
    }
    return {.grid = {static_cast<unsigned>(blocks), 1, 1},
            .block = {threads_, 1, 1},
            .shared_bytes = shared_bytes_,
            .stream = stream,
            .attributes = nullptr,
            .attribute_count = 0};
  }

  void check_current_device() const {
    DeviceHandle current = 0;
    driver_.check(driver_.cuCtxGetDevice(&current), "cuCtxGetDevice");
    if (current != device_.handle) {
      throw Error(ErrorKind::value, "stream belongs to GPU " + std::to_string(current) +
                                        "; it must belong to the call's device, GPU " +
                                        std::to_string(device_.index));
    }
  }

  const Driver& driver_ = driver();
  OpenDevice device_;
  unsigned threads_;
  unsigned shared_bytes_;
  std::array<LaunchAttribute, 2> attributes_;
  unsigned attribute_count_ = 0;
  KernelHandle kernel_ = nullptr;
  FunctionHandle in_primary_ = nullptr;
};

OpenDevice open_device(int index) {
  const DeviceHandle handle = driver().device(index);
  const Target target = target_of(handle);
  find_nvrtc(target);  // Fails before a context takes the GPU's memory.
  const OutsideCapture outside;
  return {.index = index,
          .handle = handle,
          .target = target,
          .primary = driver().primary_context(handle)};
}

class SystemGpu final : public Gpu {
 public:
  explicit SystemGpu(int index) : device_(open_device(index)) {
    info_.arch = device_.target.arch;
    info_.multiprocessors = attribute(device_multiprocessors);
    info_.threads_per_multiprocessor = attribute(device_threads_per_multiprocessor);
    info_.shared_per_block = attribute(device_shared_per_block_opt_in);
    info_.max_grid = attribute(device_max_grid_x);
    if (attribute(device_has_clusters) != 0) info_.max_cluster = largest_cluster();
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Kernel> load(const KernelSource& source) override {
    return std::make_unique<SystemKernel>(device_, source);
  }

 private:
  [[nodiscard]] int attribute(int which) const { return driver().attribute(device_.handle, which); }

  /// The driver answers only for a given kernel. Blocks of this one fill a multiprocessor each, so
  /// that the answer holds for any other.
  [[nodiscard]] int largest_cluster() const {
    KernelSource probe = cluster_probe();
    probe.threads = attribute(device_max_threads_per_block);
    probe.shared_bytes = info_.shared_per_block;
    probe.cluster = largest_portable_cluster + 1;
    return SystemKernel(device_, probe).largest_cluster();
  }

  OpenDevice device_;
  DeviceInfo info_;
};

}  // namespace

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

Gpu& system_gpu(int index) {
  struct Slot {
    std::atomic<Gpu*> gpu;
    std::mutex opening;
  };
  // Never destroyed: other threads may still be launching while the process exits.
  static auto& slots = *new std::vector<Slot>(jit::driver().device_count());
  if (static_cast<std::size_t>(index) >= slots.size()) jit::driver().check_index(index);
  Slot& slot = slots[index];
  if (Gpu* gpu = slot.gpu.load(std::memory_order_acquire)) return *gpu;
  const std::scoped_lock lock(slot.opening);
  if (slot.gpu == nullptr) slot.gpu = new jit::SystemGpu(index);
  return *slot.gpu;
}

}  // namespace softlight::cuda
