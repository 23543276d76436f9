// Compiling GPU kernels ahead of their first call, on a machine that need have no GPU.
#pragma once

#include <string_view>

#include "softlight/options.hpp"

namespace softlight {

/// A context in which any call checks its arguments and puts the kernels that it would launch on
/// `gpu` in the disk cache. It launches nothing and touches no array.
///
/// `gpu` is an architecture, such as "sm_90"; or that and a number of multiprocessors, as `info`
/// shows them, such as "sm_90:114"; or a GPU of this machine, such as "cuda:0".
SOFTLIGHT_API Context prepare(std::string_view gpu);

/// An address for an array of such a call: aligned as a GPU's allocations are, far from the last
/// few thousand that were given out, and with no memory behind it.
SOFTLIGHT_API void* placeholder() noexcept;

}  // namespace softlight
