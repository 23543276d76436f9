// The parts of softlight._core. Each folder binds one submodule.
#pragma once

#include <nanobind/nanobind.h>

namespace softlight::python {

using nanobind::literals::operator""_a;

void bind_binder(const nanobind::module_& module);
void bind_jax(nanobind::module_ module);
void bind_sparse(nanobind::module_ module);
void bind_tables(nanobind::module_ module);
void bind_torch(nanobind::module_ module);

void watch_for_shutdown();
/// Blocks forever a thread that the interpreter is ending. The thread must not hold the GIL.
[[noreturn]] void park_thread();

}  // namespace softlight::python
