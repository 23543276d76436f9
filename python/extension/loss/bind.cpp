#include "bindings.hpp"

namespace softlight::python {

void bind_loss(nanobind::module_ /*module*/) {}

}  // namespace softlight::python
