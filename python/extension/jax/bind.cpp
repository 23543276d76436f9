#include "bindings.hpp"

namespace softlight::python {

void bind_jax(nanobind::module_ /*module*/) {}

}  // namespace softlight::python
