// The handlers of the dense calls; softlight/_jax/__init__.py names their arrays.
#pragma once

#include "jax/call.hpp"

namespace softlight::python::jax {

void run_dense(const Call& call, const Context& context);
void run_dropout_mask(const Call& call, const Context& context);

}  // namespace softlight::python::jax
