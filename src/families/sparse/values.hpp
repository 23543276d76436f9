// Splits the arrays of a call into entries and lanes.
#pragma once

#include "core/checks.hpp"
#include "families/sparse/problem.hpp"

namespace softlight::sparse {

/// An array whose entry axes count as one. Its other axes are its lanes.
struct Placed {
  Buffer buffer;
  std::int64_t entry_stride = 0;
  Strides lane_strides{};
};

/// Indexed by ops::source, ops::grad and ops::out.
using PlacedArrays = std::array<Placed, ops::main_operand_count>;

/// Axes [first, end) hold the entries.
Placed place(const CheckedView& view, int first, int end);

/// A row-major array of (entries, lanes...).
Placed place_packed(void* data, DType dtype, const Dims& lanes);

Values join(const PlacedArrays& arrays, const Dims& lanes);

/// The dense problem on these arrays, with the formula and coefficients of `numbers`. Its rows lie
/// along a lane axis or, for -1, along the entries.
Problem dense_problem(Problem numbers, const PlacedArrays& arrays, std::int64_t entries,
                      const Dims& lanes, int lane_axis);

}  // namespace softlight::sparse
