// A checked call in the one form that every back end takes.
#pragma once

#include <array>
#include <cstdint>

#include "core/maths/formula.hpp"
#include "core/maths/philox.hpp"
#include "softlight/shard.hpp"
#include "softlight/softlight.hpp"

namespace softlight {

/// One axis, with every operand's stride along it in elements. An absent operand has stride 0, and
/// so has a per-row operand along a row axis.
struct Axis {
  std::int64_t size;
  std::array<std::int64_t, ops::operand_count> stride;
};

/// Axes from the fastest to the slowest. There is always at least one, if only of size 1.
class AxisList {
 public:
  AxisList() = default;
  /// Copies only the axes in use, which are usually few.
  AxisList(const AxisList& other) { *this = other; }
  AxisList& operator=(
      const AxisList& other) {  // NOLINT(bugprone-unhandled-self-assignment): harmless
    size_ = other.size_;
    for (int index = 0; index < size_; ++index) axes_[index] = other.axes_[index];
    return *this;
  }

  void push_back(const Axis& axis) { axes_[size_++] = axis; }
  void truncate(int size) { size_ = size; }
  [[nodiscard]] int size() const { return size_; }
  Axis* begin() { return axes_.data(); }
  Axis* end() { return axes_.data() + size_; }
  [[nodiscard]] const Axis* begin() const { return axes_.data(); }
  [[nodiscard]] const Axis* end() const { return axes_.data() + size_; }
  Axis& operator[](int index) { return axes_[index]; }
  const Axis& operator[](int index) const { return axes_[index]; }

 private:
  std::array<Axis, max_rank> axes_;  // not zeroed: a call has a microsecond to get to its launch
  int size_ = 0;
};

struct Buffer {
  void* data = nullptr;  // written only for the operands that are outputs
  /// For an operand that is a counter and not an array: its value at the first element. For an
  /// array that has no address yet: how far it has been advanced.
  std::int64_t origin = 0;
  DType dtype = DType::f32;
  bool present = false;
};

using Buffers = std::array<Buffer, ops::operand_count>;

/// Where `query` is present, a row includes positions from query + lower to before query + upper.
struct Band {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
};

/// For a byte mask, the operand `keep` is that mask; for the other kinds, the element's number.
struct DropoutRule {
  ops::Dropout kind = ops::Dropout::none;
  std::uint32_t threshold = 0;  // a draw under it is dropped; at most 65536
  Philox philox;
  const void* data = nullptr;  // the seed on the device, or the bit mask
  std::int64_t stride = 1;     // from one of its elements to the next
};

/// `out` overlaps nothing, except that it may be the very same array as `source` (forward) or
/// `grad` (backward).
struct Problem {
  ops::Recipe recipe;
  std::array<Buffer, ops::operand_count> buffers;
  /// The axes that tell rows apart, and those within a row: ordered by the strides of `out` (of
  /// `source` for logsumexp) and merged where every operand allows. Under `batch_invariant` the row
  /// axes keep the caller's order, so that a position in a row means the same in any layout.
  /// With `lengths`, `query` or `classes` there is one row axis, and it runs the caller's way.
  AxisList batch;
  AxisList row;
  std::int64_t rows = 0;   // 0: there is nothing to do
  std::int64_t width = 0;  // 0 only if there is a per-row output
  /// The type of the arithmetic: f64 if an operand is, or if the coefficients do not fit in f32.
  DType real = DType::f32;
  ops::Coefficients<double> coefficients{};
  ops::Extras<double> extras{};
  Band band;
  DropoutRule dropout;
  /// In a shard, the place of its first position in the whole row. `lengths` and `classes` count
  /// from the start of the whole row; the band does not.
  std::int64_t start = 0;
  ops::Records records;
  ops::Picks picks;
  ops::LossNumbers<double> loss{};
  bool accumulate = false;       // applies to `out` alone
  bool accumulate_side = false;  // the same for `side`
  bool batch_invariant = false;
  /// One more batch axis, not counted in `rows`, along which only `side` has stride 0. So `side`
  /// gets the sum over these turns, taken in order. A back end may run them one by one, with
  /// `one_turn`.
  Axis turns{1, {}};

  [[nodiscard]] bool has(ops::Operand operand) const { return buffers[operand].present; }
  [[nodiscard]] bool has_sink() const;
  /// Whether anything excludes elements by their position.
  [[nodiscard]] bool has_range() const { return has(ops::lengths) || has(ops::query); }
  /// The operand whose layout the axes follow.
  [[nodiscard]] ops::Operand lead() const { return has(ops::out) ? ops::out : ops::source; }
};

/// Checks a call and returns its problem, with the axes as the caller gave them, less those of size
/// 1. Throws Error for an invalid call. With a shard, it returns the step that the shard asks for.
Problem describe(Operation operation, const Arrays& arrays, const Options& options,
                 const Shard* shard = nullptr);

/// Orders and merges the axes, and counts rows and width.
void simplify(Problem& problem);

/// `describe`, then `simplify`. A call with summed gradients goes through SummedGradients instead.
Problem make_problem(Operation operation, const Arrays& arrays, const Options& options);

/// Turn `turn` as a problem of its own, which adds to what the earlier turns left in `side`.
Problem one_turn(Problem problem, std::int64_t turn);

}  // namespace softlight
