// What the strides and addresses of a problem allow a kernel to move in one access.
#pragma once

#include <array>
#include <span>

#include "core/problem.hpp"

namespace softlight::cuda {

inline constexpr int sector_bytes = 32;  // the least that memory moves

/// Whether these axes step through runs of `length` elements with no gap. Other operands may have
/// kept them from merging.
bool follows_on(std::span<const Axis> axes, int operand, std::int64_t length);

/// Vector widths are powers of two, counted in elements.
struct Packing {
  explicit Packing(const Problem& problem);

  int element_size = 0;  // of the widest main operand
  int full_vector = 1;   // the elements of that size in 16 bytes

  /// Along a row: the widest packs that are aligned alike in every main operand, and the widest
  /// that also start and end with each row.
  int in_phase_vector = 1;
  int aligned_vector = 1;
  /// Across rows, along the fastest batch axis.
  int column_vector = 1;

  /// Whether an operand's packs of `vector` elements, along a row or across rows, are contiguous
  /// and aligned wherever those of the leading operand are.
  [[nodiscard]] bool is_packed(int operand, int vector, bool across) const {
    return vector <= (across ? packed_across : packed_along)[operand];
  }
  std::array<int, ops::element_operand_count> packed_along{};  // 0 unless its stride is 1
  std::array<int, ops::element_operand_count> packed_across{};

  bool contiguous_rows = false;  // each row is one run in every main operand
  bool flat = false;             // and each row starts where the last one ends

  /// Whether some operand's neighbours in memory are in one row, and some operand's in different
  /// rows. Both hold when one operand is transposed against another.
  bool runs_along = false;
  bool runs_across = false;
};

}  // namespace softlight::cuda
