// While `softlight.prepare` is active, every call of the process also compiles its GPU kernels.
#pragma once

#include <atomic>
#include <functional>

#include "softlight/options.hpp"

namespace softlight::python {

/// The blocks of `softlight.prepare` that are open.
inline std::atomic<int> open_preparations = 0;

inline bool is_preparing() { return open_preparations.load(std::memory_order_relaxed) > 0; }

/// Calls `work` with the context of each open block. Returns whether the real call is to be made as
/// well. It may compile, so let go of the GIL first.
bool rehearse(const std::function<void(const Context&)>& work);

}  // namespace softlight::python
