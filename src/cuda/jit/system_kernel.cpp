#include "cuda/jit/system_kernel.hpp"

#include <optional>
#include <string>

#include "cuda/jit/compiler.hpp"
#include "softlight/error.hpp"

namespace softlight::cuda::jit {
namespace {

constexpr int oldest_arch_to_start_early = 90;
/// Graphs have had edges for an early start since this release.
constexpr int oldest_driver_to_capture_early_starts = 12030;

}  // namespace

SystemKernel::SystemKernel(DeviceContexts& contexts, Target target, const KernelSource& source)
    : contexts_(contexts),
      threads_(source.threads),
      shared_bytes_(source.shared_bytes),
      starts_early_(source.starts_early && target.arch >= oldest_arch_to_start_early) {
  const std::string cubin = cached_cubin(source, target);
  const BoundContext bound(driver_, contexts.primary());
  const OutsideCapture outside;
  LibraryHandle library = nullptr;
  driver_.check(
      driver_.cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "cuLibraryLoadData");
  driver_.check(driver_.cuLibraryGetKernel(&kernel_, library, source.name.c_str()),
                "cuLibraryGetKernel");
  if (source.shared_bytes > 0) set(kernel_max_dynamic_shared, source.shared_bytes);
  if (source.cluster > largest_portable_cluster) set(kernel_non_portable_cluster, 1);
  // The driver loads code lazily. Force the load here, so that the first launch does not pay.
  driver_.check(driver_.cuKernelGetFunction(&in_primary_, kernel_), "cuKernelGetFunction");
  primary_id_ = contexts.primary_id();
  if (source.cluster > 1) {
    attributes_[attribute_count_++] = {.id = launch_cluster_dimension,
                                       .value = {static_cast<unsigned>(source.cluster), 1, 1}};
  }
  attributes_[attribute_count_] = {.id = launch_programmatic_serialization, .value = {1}};
}

void SystemKernel::launch(std::int64_t blocks, const void* arguments, void* stream) const {
  const StreamContext where = contexts_.of(stream);
  // Prefer the function: given the kernel, the driver looks the function up at every launch.
  const bool has_function = contexts_.is_primary(where) && contexts_.primary_id() == primary_id_;
  std::optional<BoundContext> bound;
  if (!where.is_current) bound.emplace(driver_, where.context);
  LaunchConfig config = configure(blocks, stream);
  config.attributes = attributes_.data();
  config.attribute_count = attribute_count_ + (may_start_early(stream) ? 1 : 0);
  void* parameter = const_cast<void*>(arguments);
  driver_.check(
      driver_.cuLaunchKernelEx(&config, has_function ? in_primary_ : kernel_, &parameter, nullptr),
      "cuLaunchKernelEx");
}

int SystemKernel::largest_cluster(StreamHandle stream) const {
  const OutsideCapture outside;
  FunctionHandle function = nullptr;
  driver_.check(driver_.cuKernelGetFunction(&function, kernel_), "cuKernelGetFunction");
  const LaunchConfig config = configure(1024, stream);
  int size = 0;
  driver_.check(driver_.cuOccupancyMaxPotentialClusterSize(&size, function, &config),
                "cuOccupancyMaxPotentialClusterSize");
  return size;
}

void SystemKernel::set(int attribute, int value) const {
  driver_.check(driver_.cuKernelSetAttribute(attribute, value, kernel_, contexts_.device()),
                "cuKernelSetAttribute");
}

LaunchConfig SystemKernel::configure(std::int64_t blocks, StreamHandle stream) const {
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

bool SystemKernel::may_start_early(StreamHandle stream) const {
  if (!starts_early_) return false;
  if (driver_.version() >= oldest_driver_to_capture_early_starts) return true;
  int status = 0;
  driver_.check(driver_.cuStreamIsCapturing(stream, &status), "cuStreamIsCapturing");
  return status == capture_status_none;
}

}  // namespace softlight::cuda::jit
