#include "torch/threads.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <string>

#include "torch/aten.hpp"

namespace softlight::python {
namespace {

/// GNU OpenMP waits for ever, in a forked child, on the threads that only the parent has.
bool forked = false;

template <class Function>
void resolve(Function*& function, void* library, const char* name) {
  function = library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
  if (function != nullptr) return;
  throw Error(ErrorKind::unavailable,
              std::string("this PyTorch has no ") + name + "; install PyTorch 2.10 or later");
}

void check(std::int32_t status) {
  if (status != 0) throw Error(ErrorKind::unavailable, "PyTorch's thread pool reported a failure");
}

}  // namespace

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

TorchThreads::TorchThreads() {
  void* const handle = open_libtorch();
  resolve(parallel_for_, handle, "torch_parallel_for");
  resolve(thread_count_, handle, "torch_get_num_threads");
}

Context TorchThreads::context() const {
  std::uint32_t threads = 0;
  check(thread_count_(&threads));
  Context context{.threads = static_cast<int>(threads)};
  if (!forked) context.parallel_for = {run, const_cast<TorchThreads*>(this)};
  return context;
}

void TorchThreads::run(void* self, std::int64_t count, ParallelFor::Body body, void* task) {
  struct Job {
    ParallelFor::Body body;
    void* task;
  } job{body, task};
  const Range range = [](std::int64_t begin, std::int64_t end, void* user) {
    const Job& work = *static_cast<Job*>(user);
    work.body(work.task, begin, end);
  };
  check(static_cast<TorchThreads*>(self)->parallel_for_(0, count, 1, range, &job));
}

}  // namespace softlight::python
