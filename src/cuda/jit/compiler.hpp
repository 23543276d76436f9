// Compiles a kernel's source to a cubin. This needs no GPU or driver, and works in a forked child.
#pragma once

#include <string>

#include "cuda/gpu.hpp"
#include "cuda/jit/nvrtc.hpp"

namespace softlight::cuda::jit {

struct Compiled {
  std::string cubin;
  /// Warnings, and what `ptxas -v` says of registers and spills.
  std::string log;

  [[nodiscard]] bool spills() const;
};

/// Always compiles. An error in the source is thrown with the compiler's log.
Compiled compile(const KernelSource& source, Target target);

/// The cubin from the disk cache, or else compiled and put there. A compile that fails is not tried
/// again. Under SOFTLIGHT_DUMP_DIR the cache is filled all the same, but the result is compiled
/// afresh, with line information.
std::string cached_cubin(const KernelSource& source, Target target);

}  // namespace softlight::cuda::jit
