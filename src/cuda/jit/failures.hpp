// A search or a compile that has failed would fail again, and a caller that falls back to other
// code would pay for it at every call. So its error is kept for the life of the process.
#pragma once

#include <string>

#include "softlight/error.hpp"

namespace softlight::cuda::jit {

void rethrow_failure(const std::string& key);
/// Call this inside the handler that caught the error.
void remember_failure(const std::string& key);

/// Returns `attempt()`, or throws what an earlier attempt with that key threw. The key holds all
/// that the outcome depends on. Safe from any thread and in a forked child.
template <class Attempt>
decltype(auto) unless_failed_before(const std::string& key, const Attempt& attempt) {
  rethrow_failure(key);
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) remember_failure(key);  // memory may be freed
    throw;
  }
}

}  // namespace softlight::cuda::jit
