#include "cuda/jit/compiler.hpp"

#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "core/diagnostics.hpp"
#include "cuda/jit/cache.hpp"
#include "cuda/jit/cache_entry.hpp"
#include "cuda/jit/dump.hpp"
#include "cuda/jit/failures.hpp"
#include "cuda/jit/headers.hpp"
#include "cuda/jit/missing.hpp"

namespace softlight::cuda::jit {
namespace {

std::vector<std::string> compiler_options(const Nvrtc& nvrtc, int arch) {
  std::vector<std::string> options = {
      "--gpu-architecture=sm_" + std::to_string(nvrtc.cubin_arch(arch)), "--std=c++20",
      "-default-device", "--no-source-include", "--ptxas-options=-v"};
  // Kernels must agree bit for bit, so only the source may fuse a multiply and an add.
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

/// What the compiler is given.
struct Input {
  std::string text;
  std::vector<Header> headers{embedded_headers().begin(), embedded_headers().end()};
  bool line_information = false;
};

class Program {
 public:
  Program(const Nvrtc& nvrtc, std::string name, const Input& input)
      : nvrtc_(nvrtc), name_(std::move(name)) {
    std::vector<const char*> paths;
    std::vector<const char*> texts;
    for (const Header& header : input.headers) {
      paths.push_back(header.path);
      texts.push_back(header.text);
    }
    check(nvrtc.nvrtcCreateProgram(&handle_, input.text.c_str(), "kernel.cu",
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

Compiled compile(const KernelSource& source, const Input& input, Target target) {
  const Nvrtc& nvrtc = find_nvrtc(target);
  // A spill costs more than a block of occupancy, and only the compiler knows when there is one.
  for (int blocks = source.min_blocks;; blocks = blocks * 3 / 4) {
    std::vector<std::string> options = compiler_options(nvrtc, target.arch);
    options.push_back("-DSOFTLIGHT_MIN_BLOCKS=" + std::to_string(blocks));
    if (input.line_information) options.emplace_back("--generate-line-info");
    Compiled compiled = Program(nvrtc, source.name, input).compile(options);
    if (blocks <= 1 || !compiled.spills()) return compiled;
  }
}

/// Writes the dump's source files, and returns a cubin whose line information refers to them.
std::string dump(const KernelSource& source, Target target, const std::string& key) {
  constexpr std::size_t digits = 12;
  const std::string stem = dump_folder() + "/" + source.name + "-sm_" +
                           std::to_string(target.arch) + "-" + entry_name(key).substr(0, digits);
  const std::string headers =
      dump_folder() + "/include-" + std::string(embedded_headers_digest(), digits) + "/";
  Input input{.text = dump_source(stem + ".cu", source.text), .line_information = true};
  std::list<std::string> texts;
  for (Header& header : input.headers) {
    header.text = texts.emplace_back(dump_source(headers + header.path, header.text)).c_str();
  }
  Compiled compiled = compile(source, input, target);
  dump_file(stem + ".cubin", compiled.cubin);
  dump_file(stem + ".log", compiled.log);
  return std::move(compiled.cubin);
}

}  // namespace

bool Compiled::spills() const { return log.find(" 0 bytes spill stores") == std::string::npos; }

Compiled compile(const KernelSource& source, Target target) {
  return compile(source, {.text = source.text}, target);
}

std::string cached_cubin(const KernelSource& source, Target target) {
  const DiskCache cache = DiskCache::from_environment();
  const std::string key = cache_key(source, find_nvrtc(target), target.arch);
  return unless_failed_before(key, [&] {
    std::optional<std::string> cubin = cache.read(key);
    if (!cubin) {
      cubin = compile(source, target).cubin;
      cache.write(key, *cubin);
    }
    return dump_folder().empty() ? std::move(*cubin) : dump(source, target, key);
  });
}

}  // namespace softlight::cuda::jit
