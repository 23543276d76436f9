// softlight._core.jax
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "bindings.hpp"
#include "jax/xla.hpp"

namespace softlight::python {

void bind_jax(nanobind::module_ module) {
  module.def(
      "entry_points",
      [] {
        std::map<std::string, nanobind::capsule> by_platform;
#ifdef SOFTLIGHT_HAS_XLA
        by_platform.emplace("cpu", jax::cpu_entry_point());
        by_platform.emplace("CUDA", jax::cuda_entry_point());
#endif
        return by_platform;
      },
      "XLA's handler for each platform. It is empty in a build without XLA's headers.");
}

}  // namespace softlight::python
