// The launch arguments of the dense kernels.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::cuda {

using Index = long long;

/// Divides by a fixed number without a division: n / d = (high word of n * magic, plus n) >> shift,
/// for any n under 2^63.
struct Divider {
  unsigned long long magic;
  int shift;
};

struct AxisArguments {
  Index size;
  Divider divider;
  Index stride[ops::operand_count];
};

/// What a launch of the split schedule does. With one part a row, one launch does both.
enum class Phase : int { summarise, finish, both };

/// See DropoutRule.
struct DropoutArguments {
  unsigned long long seed;
  unsigned long long offset;
  const char* data;
  Index stride;
  unsigned threshold;
};

struct MaskArguments {
  DropoutArguments dropout;
  char* out;
  Index elements;
  Index threads;  // in the grid
  bool seed_on_device;
  bool packed;
};

inline constexpr int mask_block_threads = 256;

template <class Real>
struct Numbers {
  ops::Coefficients<Real> coefficients;
  ops::Extras<Real> extras;
  ops::LossNumbers<Real> loss;
};

/// The axes come last, so a kernel with few of them takes a prefix of the host's larger struct.
template <int axis_count>
struct Arguments {
  void* data[ops::operand_count];
  void* workspace;
  Numbers<float> narrow;
  Numbers<double> wide;
  DropoutArguments dropout;
  Index lower;  // see Band
  Index upper;
  Index start;  // see Problem
  ops::Records records;
  ops::Picks picks;
  Index rows;
  Index width;
  Index first_block;  // a grid too large for one launch takes several
  Index piece;        // positions of a row that go to one block
  Index stretch;      // rows in a stretch; see Plan::has_stretches
  Index tiles;        // groups of rows in a stretch
  Divider by_tiles;
  Divider by_pieces;  // split: divides by `pieces`
  int lines;          // lines in a step; see Plan::by_lines
  int pieces;         // split: blocks for each group of rows in this launch
  int parts;          // split: states for each row in the workspace
  Phase phase;
  bool accumulate_side;
  /// The row axes, then the batch axes, each from the fastest; then the turns, if the plan has
  /// them.
  AxisArguments axes[axis_count];
};

}  // namespace softlight::cuda
