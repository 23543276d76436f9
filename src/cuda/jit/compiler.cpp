#include "cuda/jit/compiler.hpp"

#include <optional>
#include <vector>

#include "cuda/jit/cache.hpp"
#include "cuda/jit/failures.hpp"
#include "cuda/jit/headers.hpp"
#include "cuda/jit/missing.hpp"

namespace softlight::cuda::jit {
namespace {

std::vector<std::string> compiler_options(const Nvrtc& nvrtc, int arch) {
  std::vector<std::string> options = {
      "--gpu-architecture=sm_" + std::to_string(nvrtc.cubin_arch(arch)), "--std=c++20",
      "-default-device", "--no-source-include", "--ptxas-options=-v"};
  // Kernels must agree bit for bit, so the source says where it fuses, not the optimiser.
  options.emplace_back("--fmad=false");
  // Leaves out textures and the device runtime, which take time to parse.
  if (nvrtc.version >= 12040) options.emplace_back("--minimal");
  // NVRTC's own cache starts CUDA, after which a process cannot fork and use it.
  if (nvrtc.version >= 12090) options.emplace_back("--no-cache");
  return options;
}

/// All that a cubin depends on.
std::string cache_key(const KernelSource& source, const Nvrtc& nvrtc, int arch) {
  std::string key = "nvrtc " + release_name(nvrtc.version) + " " + std::to_string(nvrtc.file_size);
  for (const std::string& option : compiler_options(nvrtc, arch)) key += " " + option;
  key += "\nblocks " + std::to_string(source.min_blocks);
  return key + "\nheaders " + embedded_headers_digest() + "\n" + source.text;
}

class Program {
 public:
  Program(const Nvrtc& nvrtc, const KernelSource& source) : nvrtc_(nvrtc), name_(source.name) {
    std::vector<const char*> paths;
    std::vector<const char*> texts;
    for (const Header& header : embedded_headers()) {
      paths.push_back(header.path);
      texts.push_back(header.text);
    }
    check(nvrtc.nvrtcCreateProgram(&handle_, source.text.c_str(), "kernel.cu",
                                   static_cast<int>(paths.size()), texts.data(), paths.data()));
  }
  ~Program() { nvrtc_.nvrtcDestroyProgram(&handle_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  Compiled compile(const std::vector<std::string>& options) {
    std::vector<const char*> words;
    words.reserve(options.size());
    for (const std::string& option : options) words.push_back(option.c_str());
    const int result =
        nvrtc_.nvrtcCompileProgram(handle_, static_cast<int>(words.size()), words.data());
    std::string log = fetch(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog);
    std::erase(log, '\0');
    check(result, log);
    return {.cubin = fetch(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN), .log = log};
  }

 private:
  std::string fetch(int (*get_size)(ProgramHandle, std::size_t*),
                    int (*get_bytes)(ProgramHandle, char*)) const {
    std::size_t size = 0;
    check(get_size(handle_, &size));
    std::string bytes(size, '\0');
    check(get_bytes(handle_, bytes.data()));
    return bytes;
  }

  void check(int result, const std::string& log = "") const {
    if (result == 0) return;
    if (result == nvrtc_builtins_failure) {
      throw Missing(nvrtc_.path + " cannot load its builtins",
                    "Put libnvrtc-builtins.so." + release_name(nvrtc_.version) + " beside it");
    }
    throw Error(result == nvrtc_out_of_memory ? ErrorKind::memory : ErrorKind::device,
                nvrtc_.path + " failed on kernel " + name_ + " with error " +
                    std::to_string(result) + "\n" + log);
  }

  const Nvrtc& nvrtc_;
  std::string name_;
  ProgramHandle handle_ = nullptr;
};

}  // namespace

bool Compiled::spills() const { return log.find(" 0 bytes spill stores") == std::string::npos; }

Compiled compile(const KernelSource& source, Target target) {
  const Nvrtc& nvrtc = find_nvrtc(target);
  // A spill costs more than a block of occupancy, and only the compiler knows when there is one.
  for (int blocks = source.min_blocks;; blocks = blocks * 3 / 4) {
    std::vector<std::string> options = compiler_options(nvrtc, target.arch);
    options.push_back("-DSOFTLIGHT_MIN_BLOCKS=" + std::to_string(blocks));
    Compiled compiled = Program(nvrtc, source).compile(options);
    if (blocks <= 1 || !compiled.spills()) return compiled;
  }
}

std::string cached_cubin(const KernelSource& source, Target target) {
  const DiskCache cache = DiskCache::from_environment();
  const std::string key = cache_key(source, find_nvrtc(target), target.arch);
  return unless_failed_before(key, [&] {
    if (std::optional<std::string> cubin = cache.read(key)) return std::move(*cubin);
    std::string cubin = compile(source, target).cubin;
    cache.write(key, cubin);
    return cubin;
  });
}

}  // namespace softlight::cuda::jit
