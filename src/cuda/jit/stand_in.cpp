#include "cuda/jit/stand_in.hpp"

#include <deque>
#include <mutex>
#include <optional>

#include "cuda/jit/cache.hpp"
#include "cuda/jit/compiler.hpp"
#include "cuda/jit/missing.hpp"
#include "cuda/jit/system_gpu.hpp"
#include "cuda/runner.hpp"
#include "softlight/prepare.hpp"

namespace softlight::cuda::jit {
namespace {

constexpr int first_index = 1 << 20;

class IdleKernel final : public Kernel {
 public:
  void launch(std::int64_t /*blocks*/, const void* /*arguments*/, void* /*stream*/) const override {
  }
};

class StandIn final : public Gpu {
 public:
  /// Without a target it compiles nothing.
  StandIn(const DeviceInfo& device, std::optional<Target> target)
      : device_(device), target_(target), runner_(*this) {}

  [[nodiscard]] const DeviceInfo& info() const override { return device_; }
  [[nodiscard]] bool only_checks() const override { return !target_; }
  [[nodiscard]] Runner& runner() { return runner_; }

  std::unique_ptr<Kernel> load(const KernelSource& source) override {
    if (target_) cached_cubin(source, *target_);
    return std::make_unique<IdleKernel>();
  }

 private:
  DeviceInfo device_;
  std::optional<Target> target_;
  Runner runner_;
};

struct StandIns {
  std::mutex mutex;
  std::deque<StandIn> all;
};

/// Never destroyed: other threads may still be calling while the process exits.
StandIns& stand_ins() {
  static auto& kept = *new StandIns;
  return kept;
}

/// Makes a new stand-in each time, since an old one would not recompile what the cache has lost.
Context new_context(const DeviceInfo& device, std::optional<Target> target) {
  auto& [mutex, all] = stand_ins();
  const std::scoped_lock lock(mutex);
  all.emplace_back(device, target);
  return {.device = Device::cuda(first_index + static_cast<int>(all.size()) - 1),
          .workspace = {.data = placeholder(), .size = std::size_t{1} << 47}};
}

}  // namespace

Context compiling_context(const DeviceInfo& device, Target target) {
  const DiskCache cache = DiskCache::from_environment();
  if (cache.limit() == 0) {
    throw Missing("the kernel cache is off", "Set SOFTLIGHT_CACHE_MB above 0, or unset it");
  }
  if (const std::string problem = cache.prepare_folder(); !problem.empty()) {
    throw Missing(problem, DiskCache::remedy);
  }
  find_nvrtc(target);
  if (device.max_cluster > 1) cached_cubin(cluster_probe(), target);
  return new_context(device, target);
}

Context checking_context() {
  // Every GPU accepts the same calls, so any limits will do.
  static const Context context = new_context({90, 132, 2048, 227 << 10, 16, INT32_MAX}, {});
  return context;
}

Runner* stand_in_runner(int index) {
  auto& [mutex, all] = stand_ins();
  const std::scoped_lock lock(mutex);
  const bool known = index >= first_index && index - first_index < std::ssize(all);
  return known ? &all[index - first_index].runner() : nullptr;
}

}  // namespace softlight::cuda::jit
