// The checked steps of a sparse call, in the form that every back end takes. Each has at least one
// entry, one lane and one coordinate.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.hpp"
#include "families/sparse/maths/keys.hpp"

namespace softlight::sparse {

/// The values of a step, indexed by ops::source, ops::grad and ops::out. Each entry holds
/// `lane_count` independent numbers: heads, or a tensor's dense axes. `out` overlaps nothing,
/// except that it may be the very same array as `source` (forward) or `grad` (backward).
struct Values {
  std::array<Buffer, ops::main_operand_count> buffers{};
  std::array<std::int64_t, ops::main_operand_count> entry_stride{};
  /// Merged where every operand allows; at least one axis, if only of size 1.
  AxisList lanes;
  std::int64_t lane_count = 1;
};

/// Keys, and what Backend::group made of them, or null. Those bytes may have come back from the
/// caller, so no value in them may lead to a stray access.
struct Grouping {
  Keys keys;
  const void* groups = nullptr;
};

/// Each lane of each segment is a row of ops::Row, with no sink and no lse. The formula is softmax,
/// log_softmax or a gradient of one, from x or y. The score is `gain * source` where the recipe
/// reads scores.
struct SegmentProblem {
  Grouping segments;
  Values values;
  ops::Recipe recipe;
  DType real = DType::f32;
  ops::Coefficients<double> coefficients{};
};

/// Each entry of `out` gets the sum of the entries of `source` with its key, taken in f64 in a
/// fixed order, or 0 if there are none. `from` is sorted or has groups; it may have no entries.
struct MatchProblem {
  Keys to;
  Grouping from;
  Values values;
};

/// Each entry of `out` gets the lanes that start at the sum of coordinate * stride in `source`,
/// whose entry stride is not used.
struct GatherProblem {
  Keys to;
  std::array<std::int64_t, Keys::capacity> strides{};
  Values values;
};

/// Writes the distinct keys in rising order, then -1 up to `from.keys.entries`, and their number.
/// `from` has groups; or it has no entries, and only the count of 0 is written.
struct DistinctProblem {
  Grouping from;
  Buffer indices;  // i32 or i64: coordinate c of key k is at c * axis_stride + k * entry_stride
  std::int64_t axis_stride = 0;
  std::int64_t entry_stride = 0;
  std::int64_t* count = nullptr;
};

}  // namespace softlight::sparse
