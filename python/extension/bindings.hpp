// The parts of softlight._core. Each folder binds one submodule.
#pragma once

#include <nanobind/nanobind.h>

namespace softlight::python {

using nanobind::literals::operator""_a;

void bind_jax(nanobind::module_ module);
void bind_sparse(nanobind::module_ module);
void bind_tables(nanobind::module_ module);
void bind_torch(nanobind::module_ module);

}  // namespace softlight::python
