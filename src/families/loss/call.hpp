// A checked loss, spelt out as steps that a back end runs in order.
//
// Forward, a pass over the logits leaves a record for each row, and a per-row step makes the
// results of it. Backward, a per-row step works out factors, and a pass over the logits applies
// them.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/placer.hpp"
#include "core/steps.hpp"
#include "families/loss/checks.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight {

class LossCall {
 public:
  using Step = std::variant<Problem, ops::LossRows>;

  /// Throws Error for any call that is not allowed. See Steps for `least_terms`.
  LossCall(Loss loss, const LossArrays& arrays, const LossOptions& options,
           std::int64_t least_terms);

  /// For arrays on the CPU: throws if a class is out of range.
  void check_classes() const;

  /// A multiple of 16.
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// Each Problem has at least one row. `scratch` is aligned to 16 bytes, and on the call's device.
  [[nodiscard]] std::vector<Step> steps(void* scratch) const;

 private:
  using Array = ops::LossRows::Array;

  /// A per-row gradient that is summed from one term a row.
  struct Sum {
    ops::RowArray ops::LossRows::* terms;
    Problem problem;
  };

  void place_inputs(Placer& placer, const LossArrays& arrays, const LossOptions& options);
  void place_class_weight(Placer& placer, const ConstView& weight);
  void place_forward(Placer& placer, const LossArrays& arrays, const LossOptions& options);
  void place_backward(Placer& placer, const LossArrays& arrays, const Options& options);
  ops::RowArray place_state(Placer& placer, const View& state);
  template <class Void>
  void place_value(Placer& placer, const char* name, const std::optional<BasicView<Void>>& given);
  template <class Void>
  void place_per_row(Placer& placer, Array array, const char* name,
                     const std::optional<BasicView<Void>>& given);
  void place_sum(Placer& placer, const char* name, const std::optional<View>& gradient,
                 ops::Operand argument, ops::RowArray ops::LossRows::* terms);
  /// Returns the strides along the logits' axes, which have 0 for that of the classes.
  Strides set(Array array, const CheckedView& view, const Strides& strides);
  [[nodiscard]] Strides picked_strides(const Placer& placer, const CheckedView& view) const;
  void reserve(ops::RowArray ops::LossRows::* array, DType dtype, std::int64_t count);

  LossRecord record_;
  Dims shape_;
  std::int64_t least_terms_;
  Problem pass_;
  ops::LossRows rows_;
  bool runs_pass_ = true;
  bool runs_rows_ = true;
  std::vector<Sum> sums_;
  /// The per-row arrays that lie in the scratch memory, and where.
  std::vector<std::pair<ops::RowArray ops::LossRows::*, std::size_t>> reserved_;
  std::size_t bias_terms_ = 0;  // they come after those
  std::size_t scratch_bytes_ = 0;
};

}  // namespace softlight
