// A test skips where its GPU or NVRTC is missing, unless the run was told to expect one.
#pragma once

#include <stdexcept>
#include <string>

#include "core/environment.hpp"
#include "cuda/jit/system_gpu.hpp"
#include "softlight/error.hpp"

namespace softlight::test {

/// Why `open` found its part of CUDA missing; empty if it did not. If `setting` is 1, that is
/// thrown instead, as an exception that no fixture takes for a reason to skip.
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

/// For `arch`, or for any if that is 0.
inline std::string lacks_nvrtc(int arch = 0) {
  return lack_of("SOFTLIGHT_REQUIRE_NVRTC", [&] { cuda::jit::find_nvrtc({.arch = arch}); });
}

}  // namespace softlight::test
