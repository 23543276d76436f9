// Checks which arguments a loss may take together, and sizes its record.
#pragma once

#include "core/maths/formula.hpp"
#include "softlight/loss.hpp"

namespace softlight {

constexpr bool is_backward(Loss loss) { return loss >= Loss::cross_entropy_backward; }
constexpr bool is_cross_entropy(Loss loss) {
  return loss != Loss::log_probs && loss != Loss::log_probs_backward;
}

void check_combination(Loss loss, const LossArrays& arrays, const LossOptions& options);

/// What the forward pass records of each row.
struct LossRecord {
  /// For a shorter row, summing it again is quicker than writing and reading its record.
  static constexpr std::int64_t least_recorded_classes = 256;

  LossRecord(Loss loss, const LossArrays& arrays, const LossOptions& options);

  /// The state's size without the records. A call that needs no records accepts this size too.
  [[nodiscard]] std::int64_t bare_size() const { return state_size - rows * size; }

  int axis;  // of the classes
  ops::Recipe recipe;
  std::int64_t picks = 0;
  std::int64_t rows;
  std::int64_t size;        // numbers for one row
  std::int64_t state_size;  // for all rows, and last a mean's factor
  bool ends_rows;           // see ops::Recipe
  bool is_recomputed;       // by the backward pass, so that nothing is recorded
};

}  // namespace softlight
