// The parts of softlight._core. Each folder binds one submodule.
#pragma once

#include <nanobind/nanobind.h>

namespace softlight::python {

void bind_jax(nanobind::module_ module);
void bind_loss(nanobind::module_ module);
void bind_preparing(nanobind::module_ module);
void bind_sparse(nanobind::module_ module);
void bind_torch(nanobind::module_ module);

}  // namespace softlight::python
