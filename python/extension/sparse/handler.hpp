// JAX's way in to segment softmax.
#pragma once

#include "jax/call.hpp"

namespace softlight::python::jax {

/// Forward from `x`, or backward from `y` and `grad`.
void run_segments(const Call& call, const Context& context);

}  // namespace softlight::python::jax
