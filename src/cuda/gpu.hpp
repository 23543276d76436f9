// The interface between the CUDA back end and a GPU. src/cuda/jit implements it with NVRTC and the
// driver, and the tests with a host emulation.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace softlight::cuda {

/// What the planner may know of a device, or of the part of it that a context has.
struct DeviceInfo {
  int arch = 0;  // 90 for sm_90
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int shared_per_block = 0;  // bytes, with the opt-in
  int max_cluster = 1;       // blocks, a power of two; 1 without clusters
  std::int64_t max_grid = 0;
};

struct KernelSource {
  /// The `extern "C" __global__` function in `text`; it takes one struct by value.
  std::string name;
  /// A translation unit. It includes the embedded headers by their paths under src/.
  std::string text;
  int threads = 0;
  int shared_bytes = 0;  // dynamic
  int cluster = 1;       // given at launch, not in the source
  /// The blocks that should fit in a multiprocessor, which caps their registers. The source sees it
  /// as SOFTLIGHT_MIN_BLOCKS, lowered if the kernel would otherwise spill.
  int min_blocks = 1;
  /// The kernel itself waits for earlier work in its stream, so it may be launched before that has
  /// ended. GPUs before sm_90 ignore this.
  bool starts_early = false;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Queues `blocks` blocks on `stream` and returns at once. Safe from any thread.
  virtual void launch(std::int64_t blocks, const void* arguments, void* stream) const = 0;
};

class Gpu {
 public:
  virtual ~Gpu() = default;
  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  /// True for a stand-in that only lets calls be checked. Its plans mean nothing.
  [[nodiscard]] virtual bool only_checks() const { return false; }
  /// Compiles the kernel or reads it from the disk cache. Safe from any thread, and while a stream
  /// is being captured.
  virtual std::unique_ptr<Kernel> load(const KernelSource& source) = 0;
};

/// The whole real GPU of that index, opened on first use and kept for the life of the process.
/// Throws an Error that says what is missing and how to get it.
Gpu& system_gpu(int index);

}  // namespace softlight::cuda
