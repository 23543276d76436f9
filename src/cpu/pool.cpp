#include "cpu/pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace softlight::cpu {
namespace {

/// Calls tend to come in bursts, and waking a sleeper takes as long as a mid-sized call.
constexpr std::chrono::microseconds spin_time{100};
/// A thread takes half of what is left of a share at a time, so that others can finish what a slow
/// one leaves. Each such bite has a set-up cost, so a share is cut no finer than this.
constexpr std::int64_t bites_per_share = 8;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// A value that one thread waits on: it spins for a moment, and then sleeps.
class Signal {
 public:
  enum State : std::uint8_t { idle, offered, taken };

  bool change(State from, State to) {
    if (!state_.compare_exchange_strong(from, to)) return false;
    if (sleepers_ > 0) {
      {
        const std::scoped_lock lock(mutex_);
      }
      changed_.notify_all();
    }
    return true;
  }

  [[nodiscard]] bool is(State state) const { return state_ == state; }

  /// May return early.
  void await(State wanted) {
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    while (state_ != wanted && std::chrono::steady_clock::now() < deadline) relax();
    if (state_ == wanted) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Any change ends the sleep, so the thread spins again even if the offer was taken back.
    if (state_ != wanted) changed_.wait(lock);
    --sleepers_;
  }

 private:
  std::atomic<State> state_ = idle;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

struct WorkRange {
  std::atomic<std::int64_t> next = 0;
  std::int64_t end = 0;
};

/// Seat 0 is the caller's; every other has a thread.
struct alignas(64) Seat {
  WorkRange range;
  Signal signal;
};

/// A pool is never destroyed, so its threads need no joining at exit and hold no one up.
class Pool {
 public:
  bool try_enter() { return !busy_.exchange(true, std::memory_order_acquire); }

  void run_and_leave(int threads, std::int64_t count, ParallelFor::Body body, void* task) {
    threads_ = grow(threads);
    body_ = body;
    task_ = task;
    least_bite_ = std::max<std::int64_t>(count / threads_ / bites_per_share, 1);
    for (int seat = 0; seat < threads_; ++seat) {
      seats_[seat]->range.next = static_cast<std::int64_t>(__int128_t{count} * seat / threads_);
      seats_[seat]->range.end =
          static_cast<std::int64_t>(__int128_t{count} * (seat + 1) / threads_);
    }
    for (int seat = 1; seat < threads_; ++seat) {
      seats_[seat]->signal.change(Signal::idle, Signal::offered);
    }
    work(0);
    for (int seat = 1; seat < threads_; ++seat) {
      // A thread that has not started by now is not waited for.
      Signal& signal = seats_[seat]->signal;
      if (signal.change(Signal::offered, Signal::idle)) continue;
      while (!signal.is(Signal::idle)) signal.await(Signal::idle);
    }
    busy_.store(false, std::memory_order_release);
  }

  Pool() { seats_.push_back(std::make_unique<Seat>()); }

 private:
  /// Returns the number of threads to use, which is lower if the system cannot start more.
  int grow(int threads) {
    try {
      seats_.reserve(threads);
      for (auto index = static_cast<int>(seats_.size()); index < threads; ++index) {
        auto seat = std::make_unique<Seat>();
        std::thread(&Pool::serve, this, index, std::ref(seat->signal)).detach();
        seats_.push_back(std::move(seat));
      }
      return threads;
    } catch (const std::exception&) {
      return static_cast<int>(seats_.size());
    }
  }

  [[noreturn]] void serve(int seat, Signal& signal) {
    while (true) {
      signal.await(Signal::offered);
      if (!signal.change(Signal::offered, Signal::taken)) continue;
      work(seat);
      signal.change(Signal::taken, Signal::idle);
    }
  }

  /// A thread's own share comes first: it is likely to be in its cache from the last call.
  void work(int seat) {
    for (int turn = 0; turn < threads_; ++turn) {
      WorkRange& range = seats_[(seat + turn) % threads_]->range;
      std::int64_t left = 0;
      while ((left = range.end - range.next.load(std::memory_order_relaxed)) > 0) {
        const std::int64_t bite = std::max(left / 2, least_bite_);
        const std::int64_t begin = range.next.fetch_add(bite, std::memory_order_relaxed);
        if (begin < range.end) body_(task_, begin, std::min(begin + bite, range.end));
      }
    }
  }

  std::atomic<bool> busy_ = false;
  std::vector<std::unique_ptr<Seat>> seats_;
  int threads_ = 1;
  std::int64_t least_bite_ = 1;
  ParallelFor::Body body_ = nullptr;
  void* task_ = nullptr;
};

std::atomic<Pool*> current_pool = nullptr;

/// A forked child has none of the threads, so it abandons the pool and starts another. The handler
/// is set at load time: a fork in the middle of a lazy set-up would leave the child stuck in it.
const int fork_handler_status = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& the_pool() {
  Pool* pool = current_pool;
  if (pool != nullptr) return *pool;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

}  // namespace

void run_on_pool(int threads, std::int64_t count, ParallelFor::Body body, void* task) {
  Pool& pool = the_pool();
  // While another call has the pool, its threads occupy the cores, so this call runs alone.
  if (fork_handler_status == 0 && pool.try_enter()) {
    pool.run_and_leave(threads, count, body, task);
  } else {
    body(task, 0, count);
  }
}

}  // namespace softlight::cpu
