#include "bindings.hpp"

namespace softlight::python {

void bind_sparse(nanobind::module_ /*module*/) {}

}  // namespace softlight::python
