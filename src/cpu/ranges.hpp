// The positions that `lengths` and the band include in each row of a panel. A row that a loss skips
// includes none.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/job.hpp"

namespace softlight::cpu {

class Ranges {
 public:
  explicit Ranges(const Job& job) : job_(job) {}

  void load(const Panel& panel);
  /// Whether every row includes all its positions. The calls below are for panels where it is
  /// false.
  [[nodiscard]] bool are_whole() const { return are_whole_; }

  /// The part of a window that holds all that its rows include, which may have no width. With lanes
  /// along the rows, it and the parts beside it are each empty or at least a vector wide.
  [[nodiscard]] Window narrow(const Window& window) const;

  /// Sets the bounds of an inclusion in `span`, unless every row includes all of that.
  void bound(const Window& span, Inclusion& inclusion);

 private:
  template <class Integer>
  using OfRows = std::array<Integer, tuning::most_panel_rows>;

  [[nodiscard]] bool leaves_out_skipped_rows(const Panel& panel) const;

  const Job& job_;
  bool are_whole_ = true;
  // Not zeroed, since most calls do not use these.
  OfRows<std::int64_t> first_;
  OfRows<std::int64_t> end_;
  OfRows<std::int32_t> first_in_span_;
  OfRows<std::int32_t> end_in_span_;
};

}  // namespace softlight::cpu
