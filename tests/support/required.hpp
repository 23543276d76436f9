// A test skips where its GPU or NVRTC is missing, unless the run was told to expect one.
#pragma once

#include <stdexcept>
#include <string>

#include "core/environment.hpp"
#include "cuda/jit/system_gpu.hpp"
#include "softlight/error.hpp"

namespace softlight::test {

/// The reason why `open` found its part of CUDA missing, or "" if it found it. If the variable
/// `setting` is 1, the reason is thrown instead, as an exception that no fixture turns into a skip.
template <class Open>
std::string lack_of(const char* setting, const Open& open) {
  try {
    open();
    return "";
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    if (environment(setting) != "1") return error.what();
    throw std::runtime_error(std::string(setting) + " is 1, but " + error.what());
  }
}

inline std::string lacks_gpu() {
  namespace jit = cuda::jit;
  return lack_of("SOFTLIGHT_REQUIRE_GPU",
                 [] { jit::find_nvrtc(jit::target_of(jit::driver().device(0))); });
}

/// Why NVRTC cannot compile for `arch` (0 means any), or "" if it can.
inline std::string lacks_nvrtc(int arch = 0) {
  return lack_of("SOFTLIGHT_REQUIRE_NVRTC", [&] { cuda::jit::find_nvrtc({.arch = arch}); });
}

}  // namespace softlight::test
