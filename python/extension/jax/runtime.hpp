// XLA's threads, streams and memory as the Context of one call.
#pragma once

#include <xla/ffi/api/c_api.h>

#include <functional>

#include "softlight/options.hpp"

namespace softlight::python::jax {

using Work = std::function<void(const Context&)>;
using Runtime = void(const XLA_FFI_CallFrame& frame, const Work& work);

void run_on_cpu(const XLA_FFI_CallFrame& frame, const Work& work);
void run_on_gpu(const XLA_FFI_CallFrame& frame, const Work& work);

}  // namespace softlight::python::jax
