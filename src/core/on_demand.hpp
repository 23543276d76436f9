// Workspace from an array library's allocator, for a call on a GPU.
#pragma once

#include <exception>

#include "softlight/error.hpp"
#include "softlight/options.hpp"

namespace softlight {

/// Calls `work(context)`, with a workspace that comes from `allocate(size)` on demand. An exception
/// from `allocate` is rethrown unchanged, since callers catch their own library's error type.
template <class Work, class Allocate>
void run_on_demand(Device device, void* stream, const Work& work, const Allocate& allocate) {
  struct Allocation {
    const Allocate& allocate;
    std::exception_ptr failure = nullptr;
  } allocation{allocate};
  const auto on_demand = [](void* user, std::size_t size) -> void* {
    auto& own = *static_cast<Allocation*>(user);
    try {
      return own.allocate(size);
    } catch (const std::exception&) {
      own.failure = std::current_exception();
      return nullptr;
    }
  };
  try {
    work(Context{device, stream, {.allocate = on_demand, .user = &allocation}});
  } catch (const Error&) {
    if (allocation.failure) std::rethrow_exception(allocation.failure);
    throw;
  }
}

}  // namespace softlight
