// Which arguments a loss takes together, and what follows from them alone.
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
  /// A shorter row is quicker to sum again than its record is to write and read.
  static constexpr std::int64_t least_recorded_classes = 256;

  LossRecord(Loss loss, const LossArrays& arrays, const LossOptions& options);

  /// The state's size without the records. Where none is needed, that will do too.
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
