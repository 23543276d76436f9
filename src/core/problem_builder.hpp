// Checks the arrays of a call against x and against each other, and makes them a problem's
// operands.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <optional>

#include "core/checks.hpp"
#include "core/problem.hpp"
#include "softlight/shard.hpp"

namespace softlight {

/// How an array's shape relates to that of x.
enum class Fit : std::uint8_t { same, broadcast, per_row, per_row_broadcast };

class ProblemBuilder {
 public:
  /// The problem's formula must be set. `shard` is null for whole rows.
  ProblemBuilder(Problem& problem, const char* name, const ConstView& source, const Axes& dim,
                 const Shard* shard);

  [[nodiscard]] const CheckedView& source() const { return kept_[0].view; }
  [[nodiscard]] AxisSet row_axes() const { return row_axes_; }
  /// For rows of one axis: that axis, and the length of the whole row.
  [[nodiscard]] int row_axis() const { return std::countr_zero(row_axes_.to_ulong()); }
  [[nodiscard]] std::int64_t row_length() const;

  /// Checks a view, and keeps it for `finish`. One that is `written` may overlap no other.
  template <class Void>
  const CheckedView& keep(const char* name, const BasicView<Void>& view, bool written,
                          const TypeRange& types = float_types) {
    std::construct_at(&kept_[kept_count_].view, name, view, types);
    written_[kept_count_] = written;
    return kept_[kept_count_++].view;
  }

  [[nodiscard]] Strides strides_of(const CheckedView& view, Fit fit) const;
  /// For `size` numbers a row, with the rows in row-major order.
  [[nodiscard]] Strides record_strides(std::int64_t size) const;

  void place(ops::Operand operand, const Buffer& buffer, const Strides& strides);
  void place(ops::Operand operand, const CheckedView& view, const Strides& strides);

  /// Keeps and places an array, if it was given.
  template <class Void>
  void add(ops::Operand operand, const char* name, const std::optional<BasicView<Void>>& given,
           Fit fit, const TypeRange& types = float_types) {
    if (!given) return;
    const CheckedView& view = keep(name, *given, !std::is_const_v<Void>, types);
    place(operand, view, strides_of(view, fit));
  }

  /// Biases, temperature, sink, mask and range.
  void add_scores(const Options& options);
  void add_dropout(const Options& options);
  void add_bias_gradients(const Options& options);
  /// Refuses a gradient whose shape is not that of its argument, if the call has that argument.
  void check_gradient(const CheckedView* gradient, ops::Operand argument) const;
  [[nodiscard]] const CheckedView* view_of(ops::Operand operand) const { return placed_[operand]; }

  /// Refuses overlaps, and gives the problem its axes. `out` may be the very same array as
  /// `in_place`, and `side` as `side_in_place`.
  void finish(ops::Operand in_place, ops::Operand side_in_place = ops::side);

 private:
  static constexpr int most_views = 24;

  /// Not initialised until it is used: a call has a microsecond to get to its launch.
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default): that would delete it
    CheckedView view;
  };

  [[nodiscard]] int rank() const { return source().shape.size(); }
  void add_band(const Options& options);
  void check_shard() const;

  Problem& problem_;
  const Shard* shard_;
  AxisSet row_axes_;
  int kept_count_ = 0;
  std::bitset<most_views> written_;
  std::array<const CheckedView*, ops::operand_count> placed_{};
  std::array<Axis, max_rank> axes_;
  std::array<Slot, most_views> kept_;
};

}  // namespace softlight
