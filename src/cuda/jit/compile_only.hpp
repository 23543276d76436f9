// While a block of `softlight.prepare` is open, every call from Python or PyTorch also compiles its
// GPU kernels.
#pragma once

#include <atomic>
#include <functional>

#include "softlight/options.hpp"

namespace softlight::cuda::jit {

inline std::atomic<int> open_preparations = 0;

inline bool is_preparing() { return open_preparations.load(std::memory_order_relaxed) > 0; }

/// Opens a block. `context` comes from `prepare`. Returns the ticket for `end_preparing`.
int begin_preparing(const Context& context, bool computes);
void end_preparing(int ticket);

/// Calls `work` with the context of each open block. Returns whether the real call is to be made as
/// well. This may compile, so release the GIL first.
bool compile_only(const std::function<void(const Context&)>& work);

}  // namespace softlight::cuda::jit
