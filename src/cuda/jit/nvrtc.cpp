#include "cuda/jit/nvrtc.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <filesystem>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "core/environment.hpp"
#include "cuda/jit/failures.hpp"
#include "cuda/jit/missing.hpp"
#include "cuda/jit/nvrtc_places.hpp"

namespace softlight::cuda::jit {
namespace {

namespace fs = std::filesystem;

/// The first release that knows `st.async`.
constexpr int oldest_release = 12010;

struct Search {
  std::mutex mutex;
  std::vector<std::string> python_path;
  std::list<Nvrtc> taken;
};

Search& search() {
  // Never destroyed: other threads may still be compiling while the process exits.
  static Search* const state = new Search;
  [[maybe_unused]] static const int fork_handlers = pthread_atfork(
      [] { state->mutex.lock(); }, [] { state->mutex.unlock(); }, [] { state->mutex.unlock(); });
  return *state;
}

struct CloseLibrary {
  void operator()(void* library) const { dlclose(library); }
};
using Library = std::unique_ptr<void, CloseLibrary>;

/// False if the library is not an NVRTC.
bool describe(void* library, Nvrtc& nvrtc) {
  bool complete = true;
#define SOFTLIGHT_RESOLVE(name, ...)                                          \
  nvrtc.name = reinterpret_cast<int (*)(__VA_ARGS__)>(dlsym(library, #name)); \
  complete &= nvrtc.name != nullptr;
  SOFTLIGHT_NVRTC_FUNCTIONS(SOFTLIGHT_RESOLVE)
#undef SOFTLIGHT_RESOLVE
  int major = 0;
  int minor = 0;
  int arch_count = 0;
  Dl_info file{};
  if (!complete || nvrtc.nvrtcVersion(&major, &minor) != 0 ||
      nvrtc.nvrtcGetNumSupportedArchs(&arch_count) != 0 ||
      dladdr(reinterpret_cast<void*>(nvrtc.nvrtcVersion), &file) == 0) {
    return false;
  }
  nvrtc.version = (1000 * major) + (10 * minor);
  nvrtc.path = file.dli_fname;
  std::error_code ignored;
  nvrtc.file_size = fs::file_size(nvrtc.path, ignored);
  nvrtc.archs.resize(arch_count);
  return nvrtc.nvrtcGetSupportedArchs(nvrtc.archs.data()) == 0;
}

/// Why that NVRTC does not suit the target; empty if it does.
std::string objection(const Nvrtc& nvrtc, Target target) {
  const std::string subject = nvrtc.path + " (" + release_name(nvrtc.version) + ")";
  if (nvrtc.version < oldest_release)
    return subject + " is older than " + release_name(oldest_release);
  // A driver runs the cubins of every compiler of its own major release, and of older ones.
  if (target.driver_version != 0 && nvrtc.version / 1000 > target.driver_version / 1000) {
    return subject + " is newer than the driver, which supports CUDA " +
           release_name(target.driver_version);
  }
  if (target.arch != 0 && nvrtc.cubin_arch(target.arch) == 0) {
    return subject + " cannot compile for sm_" + std::to_string(target.arch);
  }
  return "";
}

/// NVRTC opens its builtins by bare name, which finds a wheel's copy only if it is loaded already.
void load_builtins(const Nvrtc& nvrtc) {
  std::error_code ignored;
  const std::string name = "libnvrtc-builtins.so." + release_name(nvrtc.version);
  for (const fs::path& file : {fs::path(nvrtc.path), fs::canonical(nvrtc.path, ignored)}) {
    if (dlopen((file.parent_path() / name).c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return;
  }
}

std::string how_to_install(Target target) {
  const bool cuda12 = target.driver_version / 1000 == 12;
  return std::string("Run `pip install -U ") +
         (cuda12 ? "nvidia-cuda-nvrtc-cu12" : "\"nvidia-cuda-nvrtc==13.*\"") +
         "`, or install the CUDA " + (cuda12 ? "12" : "13") +
         " toolkit, or set SOFTLIGHT_NVRTC to the path of its libnvrtc.so";
}

Nvrtc open_nvrtc(Target target, const std::string& chosen,
                 const std::vector<std::string>& python_path) {
  std::set<std::string> objections;
  for (const std::string& place :
       chosen.empty() ? nvrtc_places(python_path) : std::vector{chosen}) {
    Library library(dlopen(place.c_str(), RTLD_LAZY | RTLD_LOCAL));
    if (library == nullptr) {
      const bool only_a_guess = chosen.empty() && fs::path(place).is_relative();
      if (!only_a_guess) objections.insert(dlerror());
      continue;
    }
    Nvrtc nvrtc;
    const std::string fault = describe(library.get(), nvrtc)
                                  ? objection(nvrtc, target)
                                  : place + " is not NVRTC 12.1 or newer";
    if (fault.empty()) {
      load_builtins(nvrtc);
      [[maybe_unused]] const void* const kept_open = library.release();
      return nvrtc;
    }
    objections.insert(fault);
  }

  std::string problem = chosen.empty() ? "no usable NVRTC (the CUDA kernel compiler) was found"
                                       : "SOFTLIGHT_NVRTC names no usable NVRTC";
  for (const std::string& fault : objections) problem += "; " + fault;
  throw Missing(problem, how_to_install(target));
}

}  // namespace

int Nvrtc::cubin_arch(int arch) const {
  int newest = 0;
  for (const int known : archs) {
    // A cubin runs on the later GPUs of its major version, unless it is for a Tegra.
    const bool is_tegra = known == 87 || known == 101;
    if (known == arch || (known < arch && known / 10 == arch / 10 && !is_tegra)) {
      newest = std::max(newest, known);
    }
  }
  return newest;
}

const Nvrtc& find_nvrtc(Target target) {
  Search& state = search();
  const std::scoped_lock lock(state.mutex);
  for (const Nvrtc& nvrtc : state.taken) {
    if (objection(nvrtc, target).empty()) return nvrtc;
  }
  const std::string chosen = environment("SOFTLIGHT_NVRTC");
  std::string key = "search " + std::to_string(target.arch) + " " +
                    std::to_string(target.driver_version) + " " + chosen;
  for (const std::string& folder : state.python_path) key.append("\n").append(folder);
  return state.taken.emplace_back(
      unless_failed_before(key, [&] { return open_nvrtc(target, chosen, state.python_path); }));
}

void set_python_path(std::vector<std::string> folders) {
  Search& state = search();
  const std::scoped_lock lock(state.mutex);
  state.python_path = std::move(folders);
}

}  // namespace softlight::cuda::jit
