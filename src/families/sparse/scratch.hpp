// Workspace, handed out like a stack. A call goes through its steps twice: a dry run, which only
// takes memory and so measures it, and then the real one.
#pragma once

#include <algorithm>
#include <cstddef>

#include "softlight/error.hpp"

namespace softlight::sparse {

/// Pass it by value: what a callee takes is free again once its work, queued in order, is done.
class Scratch {
 public:
  static constexpr std::size_t alignment = 16;

  /// A dry run, which raises `most` to the bytes that the real one needs.
  static Scratch measuring(std::size_t& most) { return {never_touched, &most}; }
  static Scratch over(void* memory) { return {static_cast<char*>(memory), nullptr}; }

  /// If so, nothing may be launched, read or written.
  [[nodiscard]] bool is_dry() const { return most_ != nullptr; }

  /// Aligned, never null, and not zeroed.
  void* take(std::size_t count, std::size_t size = 1) {
    constexpr std::size_t limit = std::size_t{1} << 62;
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > limit - used_) {
      throw Error(ErrorKind::memory, "this call needs more than 2^62 bytes of workspace");
    }
    char* const start = is_dry() || base_ == nullptr ? never_touched : base_ + used_;
    used_ += (bytes + alignment - 1) / alignment * alignment;
    if (is_dry()) *most_ = std::max(*most_, used_);
    return start;
  }

 private:
  Scratch(char* base, std::size_t* most) : base_(base), most_(most) {}

  alignas(alignment) static inline char never_touched[alignment];
  char* base_;
  std::size_t* most_;
  std::size_t used_ = 0;
};

}  // namespace softlight::sparse
