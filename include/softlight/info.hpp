// What this build and this machine offer.
#pragma once

#include <string>
#include <vector>

#include "softlight/error.hpp"

namespace softlight {

/// One line of `softlight info`.
struct InfoItem {
  std::string name;    ///< "version", "instruction set", "threads", "driver", "gpu 0", ...
  std::string value;   ///< What was found, or what is wrong.
  std::string remedy;  ///< How to get what is missing; empty if nothing is.
};

SOFTLIGHT_API const char* version() noexcept;

/// Looks for the driver, the GPUs, NVRTC and the kernel cache. Initialises CUDA if it is present.
SOFTLIGHT_API std::vector<InfoItem> info();

}  // namespace softlight
