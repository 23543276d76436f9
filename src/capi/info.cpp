#include "softlight/info.hpp"

#include "core/diagnostics.hpp"
#include "core/environment.hpp"
#include "cpu/backend.hpp"
#include "cuda/jit/cache.hpp"
#include "cuda/jit/dump.hpp"
#include "cuda/jit/missing.hpp"
#include "cuda/jit/system_gpu.hpp"

namespace softlight {
namespace {

namespace jit = cuda::jit;

/// The item's value is what `describe` returns, or the error that it throws.
template <class Describe>
InfoItem item(const std::string& name, const Describe& describe) {
  try {
    return {.name = name, .value = describe(), .remedy = ""};
  } catch (const jit::Missing& missing) {
    return {.name = name, .value = missing.problem(), .remedy = missing.remedy()};
  } catch (const Error& error) {
    return {.name = name,
            .value = error.what(),
            .remedy = error.kind() == ErrorKind::value ? "Correct that setting, or unset it"
                                                       : "Check that nvidia-smi works"};
  }
}

std::string describe_gpu(int index, jit::Target& target) {
  const jit::Driver& driver = jit::driver();
  const jit::DeviceHandle device = driver.device(index);
  target = jit::target_of(device);
  return driver.name(device) + ", sm_" + std::to_string(target.arch) + ", " +
         std::to_string(driver.attribute(device, jit::device_multiprocessors)) + " multiprocessors";
}

std::string describe_nvrtc(const std::vector<jit::Target>& targets) {
  std::string text;
  for (const jit::Target& target : targets) {
    const jit::Nvrtc& nvrtc = jit::find_nvrtc(target);
    const std::string one = jit::release_name(nvrtc.version) + " at " + nvrtc.path;
    if (text.find(one) == std::string::npos) text += (text.empty() ? "" : "; ") + one;
  }
  return text;
}

std::string describe_cache() {
  const jit::DiskCache cache = jit::DiskCache::from_environment();
  if (cache.limit() == 0) return "off (SOFTLIGHT_CACHE_MB is 0)";
  if (const std::string problem = cache.prepare_folder(); !problem.empty()) {
    throw jit::Missing(problem, jit::DiskCache::remedy);
  }
  const jit::DiskCache::Usage usage = cache.usage();
  const std::uint64_t megabytes = (usage.bytes + (1 << 20) - 1) >> 20;
  return cache.folder() + ", " + std::to_string(usage.files) +
         (usage.files == 1 ? " kernel, " : " kernels, ") + std::to_string(megabytes) + " of " +
         std::to_string(cache.limit() >> 20) + " MB";
}

}  // namespace

const char* version() noexcept { return SOFTLIGHT_VERSION; }

std::vector<InfoItem> info() {
  int gpus = 0;
  // Without a GPU, any NVRTC will do.
  std::vector<jit::Target> targets(1);
  std::vector<InfoItem> items;
  items.push_back(item("version", version));
  items.push_back(item("instruction set", cpu::instruction_set));
  items.push_back(item("threads", [] { return std::to_string(cpu::default_threads()); }));
  items.push_back(item("driver", [&] {
    gpus = jit::driver().device_count();
    targets.assign(gpus, {.driver_version = jit::driver().version()});
    return "CUDA " + jit::release_name(jit::driver().version());
  }));
  for (int index = 0; index < gpus; ++index) {
    items.push_back(
        item("gpu " + std::to_string(index), [&] { return describe_gpu(index, targets[index]); }));
  }
  items.push_back(item("nvrtc", [&] { return describe_nvrtc(targets); }));
  items.push_back(item("cache", describe_cache));
  if (!environment("SOFTLIGHT_PRINT_PLAN").empty()) {
    items.push_back(item("print plans", [] { return prints_plans() ? "on, to stderr" : "off"; }));
  }
  if (!dump_folder().empty()) {
    items.push_back(item("dump folder", [] {
      jit::prepare_dump_folder(dump_folder());
      return dump_folder();
    }));
  }
  return items;
}

}  // namespace softlight
