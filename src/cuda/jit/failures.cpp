#include "cuda/jit/failures.hpp"

#include <atomic>
#include <exception>

namespace softlight::cuda::jit {
namespace {

struct Failure {
  std::string key;
  std::exception_ptr error;
  const Failure* next;
};

/// A list that only grows needs no lock, which a fork could leave held.
std::atomic<const Failure*> newest;

}  // namespace

void rethrow_failure(const std::string& key) {
  for (const Failure* failure = newest; failure != nullptr; failure = failure->next) {
    if (failure->key == key) std::rethrow_exception(failure->error);
  }
}

void remember_failure(const std::string& key) {
  auto* failure = new Failure{key, std::current_exception(), newest};
  while (!newest.compare_exchange_weak(failure->next, failure)) {
  }
}

}  // namespace softlight::cuda::jit
