// Compiles GPU kernels ahead of their first call. The machine needs no GPU.
#pragma once

#include <string_view>

#include "softlight/options.hpp"

namespace softlight {

/// Returns a context for compiling. A call made with it checks its arguments, and puts the kernels
/// that it would launch on `gpu` in the disk cache. It launches nothing and touches no array.
///
/// `gpu` is an architecture, such as "sm_90"; or that and a number of multiprocessors, as `info`
/// shows them, such as "sm_90:114"; or a GPU of this machine, such as "cuda:0".
SOFTLIGHT_API Context prepare(std::string_view gpu);

/// A dummy address for an array in a call with that context. No memory lies behind it. It is
/// aligned like a GPU allocation, and far from the last few thousand placeholders.
SOFTLIGHT_API void* placeholder() noexcept;

}  // namespace softlight
