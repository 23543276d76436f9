// Loads and stores the operands that have one number for each row of a panel.
#pragma once

#include "cpu/job.hpp"
#include "cpu/scratch.hpp"

namespace softlight::cpu {

class RowOperands {
 public:
  explicit RowOperands(const Job& job) : job_(job), numbers_{job.problem.coefficients} {}

  void lay_out(Layout& layout);

  /// Reads the panel's temperatures, sinks and gradients of lse.
  void load(const Panel& panel);
  [[nodiscard]] const Numbers& numbers() const { return numbers_; }
  [[nodiscard]] PerRow gain() const { return {numbers_.shared.gain, tempered_.data}; }

  /// Writes the per-row outputs, or else the records, from the states of whole rows.
  void store(const Panel& panel, Block states) const;

 private:
  const Job& job_;
  Numbers numbers_;
  Block tempered_{};
  Block sinks_{};
  Block grad_lse_{};
  Block results_{};
};

}  // namespace softlight::cpu
