// The handler of the losses; softlight/_loss/jax.py names their arrays.
#pragma once

#include "jax/call.hpp"

namespace softlight::python::jax {

/// Forward, or backward if the call has a dx. It takes no reduction.
void run_loss_call(const Call& call, const Context& context);

}  // namespace softlight::python::jax
