// Moves the values of a few entries and a few lanes between the caller's arrays and tiles, which
// have a line for each lane.
#pragma once

#include <cstddef>
#include <memory>

#include "core/dtype.hpp"
#include "core/integers.hpp"
#include "families/sparse/cpu/executor.hpp"
#include "families/sparse/problem.hpp"

namespace softlight::sparse {

/// Neighbouring lanes along the fastest lane axis.
struct LaneBlock {
  std::int64_t first;  ///< Among all lanes.
  int count;
  std::array<std::int64_t, ops::main_operand_count> offset;  ///< Of the first, in elements.
};

/// The entries order[span], or those of `span` themselves if there is no order.
struct EntryList {
  Span span;
  const std::int64_t* order = nullptr;
};

class LaneBlocks {
 public:
  static constexpr int most_lanes = 16;

  explicit LaneBlocks(const Values& values)
      : lanes_(values.lanes),
        per_axis_(ceil_divide(lanes_[0].size, most_lanes)),
        count_(values.lane_count / lanes_[0].size * per_axis_) {}

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] int widest() const { return std::min<std::int64_t>(lanes_[0].size, most_lanes); }
  LaneBlock operator[](std::int64_t index) const;

 private:
  const AxisList& lanes_;
  std::int64_t per_axis_;
  std::int64_t count_;
};

/// One thread's tile for each operand, in the type `real`, and the kernels' own lines.
class Tiles {
 public:
  Tiles(const Executor& executor, const Values& values, DType real);

  [[nodiscard]] void* line(ops::Operand operand, int lane) const {
    return line_at(spare_lines + operand * width_ + lane);
  }
  [[nodiscard]] Line lines(int lane) const;
  /// The same, and sets the lines to prefetch this lane's share of the entries that follow.
  [[nodiscard]] Line lines(int lane, const LaneBlock& block, EntryList entries) const;

  /// The first of `entries` goes to the start of each line.
  void load(ops::Operand operand, const LaneBlock& block, EntryList entries);
  /// The first of `entries` is at `from` in each line of `tile`.
  void store(const LaneBlock& block, EntryList entries, int from = 0, ops::Operand tile = ops::out);

 private:
  static constexpr int spare_lines = 5;  // the weights, and four fields

  [[nodiscard]] void* line_at(int index) const {
    return memory_.get() + std::ptrdiff_t{index} * line_pitch * size_of(real_);
  }
  /// The same elements in the caller's type, where they are picked through an order.
  char* staging();
  [[nodiscard]] cpu::Region region(ops::Operand operand, const LaneBlock& block,
                                   EntryList entries) const;

  const cpu::Kernels& kernels_;
  const Values& values_;
  DType real_;
  int width_;
  std::unique_ptr<char[]> memory_;
  std::unique_ptr<char[]> staging_;
};

}  // namespace softlight::sparse
