// Times GPU work the way the benchmark does: replayed from a graph, between events.
#pragma once

#include <cstddef>
#include <functional>

#include "cuda/jit/driver.hpp"

namespace softlight::tune {

/// Holds GPU 0's context, a stream and device memory until the process ends.
class Stopwatch {
 public:
  Stopwatch();

  [[nodiscard]] void* stream() const { return stream_; }
  [[nodiscard]] char* allocate(std::size_t bytes) const;
  void upload(char* to, const void* from, std::size_t bytes) const;
  void queue_copy(char* to, const char* from, std::size_t bytes) const;

  /// Microseconds for one call of `queue_work`: the median of three replays of `calls` calls each.
  [[nodiscard]] double time(const std::function<void()>& queue_work, int calls) const;

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    driver_.check(driver_.function<cuda::jit::Result(Arguments...)>(name)(arguments...), name);
  }

  const cuda::jit::Driver& driver_;
  cuda::jit::BoundContext context_;
  void* stream_ = nullptr;
  void* start_ = nullptr;
  void* stop_ = nullptr;
};

}  // namespace softlight::tune
