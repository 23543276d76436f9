// NVRTC, found and opened at run time. Nothing here touches the driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace softlight::cuda::jit {

using ProgramHandle = void*;

inline constexpr int nvrtc_out_of_memory = 1;
inline constexpr int nvrtc_builtins_failure = 7;

// X(name, parameters...); each returns 0 on success.
#define SOFTLIGHT_NVRTC_FUNCTIONS(X)                                                       \
  X(nvrtcVersion, int*, int*)                                                              \
  X(nvrtcGetNumSupportedArchs, int*)                                                       \
  X(nvrtcGetSupportedArchs, int*)                                                          \
  X(nvrtcCreateProgram, ProgramHandle*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                    \
  X(nvrtcDestroyProgram, ProgramHandle*)                                                   \
  X(nvrtcCompileProgram, ProgramHandle, int, const char* const*)                           \
  X(nvrtcGetProgramLogSize, ProgramHandle, std::size_t*)                                   \
  X(nvrtcGetProgramLog, ProgramHandle, char*)                                              \
  X(nvrtcGetCUBINSize, ProgramHandle, std::size_t*)                                        \
  X(nvrtcGetCUBIN, ProgramHandle, char*)

struct Nvrtc {
#define SOFTLIGHT_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  SOFTLIGHT_NVRTC_FUNCTIONS(SOFTLIGHT_MEMBER)
#undef SOFTLIGHT_MEMBER

  std::string path;
  int version = 0;  // 12040 for 12.4
  /// Tells the builds of one release apart and, unlike a date, is the same on every machine.
  std::uintmax_t file_size = 0;
  std::vector<int> archs;

  /// The newest of `archs` whose cubins run on a GPU of `arch`; 0 if there is none.
  [[nodiscard]] int cubin_arch(int arch) const;
};

/// What a compiler has to suit; 0 stands for any.
struct Target {
  int arch = 0;  // 90 for sm_90
  int driver_version = 0;
};

/// The first NVRTC that suits the target, kept for the life of the process. Throws Missing with
/// each one that was passed over, and why; it then searches again only for another target, setting
/// or Python path. Safe from any thread and in a forked child.
const Nvrtc& find_nvrtc(Target target);

/// Gives the search the folders of `sys.path`, where pip wheels put NVRTC. It opens nothing.
void set_python_path(std::vector<std::string> folders);

}  // namespace softlight::cuda::jit
