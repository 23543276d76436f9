// The shape of the planner's tuned numbers. The numbers themselves are in tuned.cpp.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cuda/geometry.hpp"

namespace softlight::cuda {

/// Entry k of a table serves sizes above 2^(k-1) and up to 2^k; the last serves all larger ones.
constexpr int octave_of(std::int64_t size) {
  return size <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
}

/// The tuned numbers for one size of element and one number of inputs.
struct ClassTuning {
  std::array<Geometry, 17> resident;  // by the 16-byte packs in a row
  /// By the elements in a row. The later ones serve `batch_invariant` on odd widths, and may be
  /// resident where single elements travel well enough.
  std::array<Geometry, 19> staged;
  std::array<Geometry, 15> columns;  // by the elements in a row
  Geometry split_rows;
  Geometry split_columns;
  /// Split geometries for rows longer than their tiles, in a call of one stage. `summary` only
  /// reduces the rows, and `finish` is given their states.
  Geometry summary;
  Geometry finish;
  /// Rows that start between packs are staged up to this width, and ragged above it.
  int staged_up_to;
  /// With options on the elements nothing is parked, and a thread holds at most this many.
  int option_elements;
};

/// For rows too few to fill the device.
struct FewRowsTuning {
  int least_block_bytes;  // a row is not spread over blocks that would get less input than this
  int most_block_bytes;   // if each would get more, and most of the device is idle, it is split
  int packs;              // threads are added until none holds more packs than this
};

struct Tuning {
  /// [16-bit elements, wider ones][one input, two inputs]
  std::array<std::array<ClassTuning, 2>, 2> classes;
  FewRowsTuning few_rows;
};

extern const Tuning tuned;

}  // namespace softlight::cuda
