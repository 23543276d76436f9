// PyTorch's CPU threads. A second pool would fight its spinning OpenMP threads for the cores.
#pragma once

#include <cstdint>

#include "softlight/options.hpp"

namespace softlight::python {

/// Call once, at import. From then on a forked child uses softlight's own threads.
void watch_for_forks();

class TorchThreads {
 public:
  /// It imports PyTorch, and needs the GIL.
  TorchThreads();

  /// A context that follows `torch.set_num_threads`.
  [[nodiscard]] Context context() const;

 private:
  using Range = void (*)(std::int64_t begin, std::int64_t end, void* user);
  static void run(void* self, std::int64_t count, ParallelFor::Body body, void* task);

  std::int32_t (*parallel_for_)(std::int64_t begin, std::int64_t end, std::int64_t grain, Range,
                                void* user) = nullptr;
  std::int32_t (*thread_count_)(std::uint32_t* count) = nullptr;
};

}  // namespace softlight::python
