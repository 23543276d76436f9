// The functions that XLA calls, for every family: they unpack a call from its frame, and run it.
#pragma once

namespace softlight::python::jax {

void* cpu_entry_point();
void* cuda_entry_point();

}  // namespace softlight::python::jax
