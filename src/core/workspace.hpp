// Plans the scratch memory of a call, for every family. Memory is handed out like a stack. A call
// goes through its steps twice: a dry run measures the memory, and the real run uses it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>

#include "softlight/error.hpp"
#include "softlight/options.hpp"

namespace softlight {

inline bool on_gpu(const Context& context) { return context.device.kind == Device::Kind::cuda; }

/// `size` bytes of the caller's workspace, allocated if need be; null for none. Throws if they
/// cannot be had.
void* acquire_workspace(const Workspace& workspace, std::size_t size);

/// The same from the heap.
std::unique_ptr<char[]> allocate_scratch(std::size_t size);

/// The bytes for `count` numbers, rounded up to 16. Throws if no memory could hold them.
std::size_t scratch_bytes_for(std::int64_t count, DType dtype);

/// Pass it by value: what a callee takes is free again once its work, queued in order, is done.
class Scratch {
 public:
  static constexpr std::size_t alignment = 16;

  /// A dry run, which raises `most` to the bytes that the real one needs.
  static Scratch measuring(std::size_t& most) { return {never_touched, &most}; }
  static Scratch over(void* memory) { return {static_cast<char*>(memory), nullptr}; }

  /// In a dry run nothing may be launched, read or written.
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

/// The bytes that `steps(Scratch)` needs.
template <class Steps>
std::size_t measure_workspace(Steps&& steps) {
  std::size_t size = 0;
  steps(Scratch::measuring(size));
  return size;
}

/// Runs `work`, and turns a failed allocation into an Error.
template <class Work>
void with_host_memory(const Work& work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    throw Error(ErrorKind::memory, "there is no memory left for the CPU's working buffers");
  }
}

/// Measures the steps, and runs them in the context's workspace on a GPU, or on the heap on the
/// CPU.
template <class Steps>
void run_in_workspace(Steps&& steps, const Context& context) {
  const std::size_t size = measure_workspace(steps);
  if (on_gpu(context)) return steps(Scratch::over(acquire_workspace(context.workspace, size)));
  with_host_memory([&] { steps(Scratch::over(allocate_scratch(size).get())); });
}

}  // namespace softlight
