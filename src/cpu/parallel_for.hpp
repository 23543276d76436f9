// Shares work out among the library's threads, or the caller's.
#pragma once

#include <algorithm>
#include <atomic>
#include <new>

#include "cpu/plan.hpp"
#include "cpu/pool.hpp"
#include "cpu/settings.hpp"

namespace softlight::cpu {

/// How many threads to use for this many elements, in this many pieces of work.
inline int count_threads(const Context& context, std::int64_t elements, std::int64_t pieces) {
  const int asked = context.threads > 0 ? context.threads : threads_from_environment();
  const std::int64_t useful =
      std::min({elements / tuning::least_thread_elements, pieces, tuning::most_threads});
  if (useful <= 1) return 1;
  return static_cast<int>(std::min<std::int64_t>(useful, asked > 0 ? asked : default_threads()));
}

/// Calls `work(begin, end)` on ranges that cover [0, count). They are shorter than `grain` only to
/// give each thread one.
template <class Work>
void parallel_for(const Context& context, int threads, std::int64_t count, const Work& work,
                  std::int64_t grain = 1) {
  if (threads == 1) return work(0, count);
  struct Task {
    const Work& work;
    std::int64_t count;
    std::int64_t shares;
    std::atomic<bool> out_of_memory = false;
  };
  // Each of the caller's threads gets one index: nothing else limits them to `threads`.
  const ParallelFor& theirs = context.parallel_for;
  const std::int64_t least = std::min<std::int64_t>(threads, count);
  // Grains that do not go evenly among the threads would leave some idle for a long time.
  const std::int64_t grains = grain == 1 ? count : count / grain / threads * threads;
  Task task{work, count, theirs.run != nullptr ? least : std::max(grains, least)};
  const auto body = [](void* pointer, std::int64_t begin, std::int64_t end) noexcept {
    Task& task = *static_cast<Task*>(pointer);
    const auto start = [&](std::int64_t share) {
      return static_cast<std::int64_t>(__int128_t{task.count} * share / task.shares);
    };
    try {
      task.work(start(begin), start(end));
    } catch (const std::bad_alloc&) {
      task.out_of_memory = true;
    }
  };
  if (theirs.run != nullptr) {
    theirs.run(theirs.user, task.shares, body, &task);
  } else {
    run_on_pool(threads, task.shares, body, &task);
  }
  if (task.out_of_memory) throw std::bad_alloc();
}

}  // namespace softlight::cpu
