// The CPU back end's working memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "cpu/kernels.hpp"
#include "cpu/plan.hpp"

namespace softlight::cpu {

/// Lays out blocks in one allocation. Run the layout once with no memory to learn its size.
class Layout {
 public:
  static constexpr std::int64_t alignment = cache_line_bytes;

  Layout(std::byte* memory, int real_size) : memory_(memory), real_size_(real_size) {}

  /// A vector may be read from any place in the block.
  Block take(std::int64_t lines, std::int64_t pitch) {
    const Block block{memory_ == nullptr ? nullptr : memory_ + size_, pitch};
    size_ += round_up(lines * pitch * real_size_, alignment) + alignment;
    return block;
  }

  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  std::byte* memory_;
  int real_size_;
  std::int64_t size_ = 0;
};

/// Aligned memory that only grows. It starts as zeros, since idle lanes compute on what it holds.
class Scratch {
 public:
  /// Calls `lay_out(Layout&)` on enough memory.
  template <class LayOut>
  void provide(int real_size, LayOut lay_out) {
    Layout measure(nullptr, real_size);
    lay_out(measure);
    const auto lines = static_cast<std::size_t>(measure.size() / Layout::alignment);
    if (lines > lines_.size()) lines_ = std::vector<Line>(lines);
    Layout layout(reinterpret_cast<std::byte*>(lines_.data()), real_size);
    lay_out(layout);
  }

 private:
  struct alignas(Layout::alignment) Line {
    std::array<std::byte, Layout::alignment> bytes;
  };
  std::vector<Line> lines_;
};

/// The calling thread's memory for what a call's threads share. Fresh memory would cost more in
/// page faults than the call itself. A caller's `parallel_for` may start another call on this
/// thread, which must not find it in use.
class BorrowedScratch {
 public:
  BorrowedScratch() : own_(std::exchange(spare(), {})) {}
  ~BorrowedScratch() { spare() = std::move(own_); }
  BorrowedScratch(const BorrowedScratch&) = delete;
  BorrowedScratch& operator=(const BorrowedScratch&) = delete;

  Scratch* operator->() { return &own_; }

 private:
  static Scratch& spare() {
    thread_local Scratch scratch;
    return scratch;
  }

  Scratch own_;
};

}  // namespace softlight::cpu
