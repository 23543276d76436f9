// Cooperative threads on one host thread.
#pragma once

#include <ucontext.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace softlight::emulation {

class Fibers {
 public:
  /// Where fibers wait until a count is reached.
  struct Gate {
    int missing = 0;
    std::vector<int> waiting;
  };

  /// Runs `body` on `count` fibers. The fiber woken last runs first, so a warp gets as far ahead of
  /// the others as the barriers allow, which exposes a missing barrier. Throws on a deadlock or
  /// after `fail`.
  void run(int count, bool last_first, const std::function<void()>& body);

  [[nodiscard]] int current() const { return current_; }
  void arrive(Gate& gate, int count = 1);
  void wait(Gate& gate);
  /// Waits until `count` fibers have come, and leaves the gate ready for the next meeting.
  void meet(Gate& gate, int count);
  [[noreturn]] void fail(const std::string& message);

 private:
  struct Fiber {
    ucontext_t context;
    std::unique_ptr<char[]> stack;
  };

  static void enter();
  void leave(ucontext_t& from);

  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<int> ready_;
  ucontext_t caller_{};
  const std::function<void()>* body_ = nullptr;
  std::string failure_;
  int current_ = 0;
  int unfinished_ = 0;
};

}  // namespace softlight::emulation
