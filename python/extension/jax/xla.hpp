// The functions that XLA calls: they turn its frames into Calls, and run the handler named there.
#pragma once

namespace softlight::python::jax {

void* cpu_entry_point();
void* cuda_entry_point();

}  // namespace softlight::python::jax
