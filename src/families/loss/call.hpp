// A checked loss, split into steps that a back end runs in order.
//
// Most are one pass over the logits, which ends each row itself. Shards and several picks a row
// need a per-row step too. Forward, the pass then leaves a record for each row, and the step makes
// the results of it. Backward, the step works out factors, and the pass applies them.
//
// A call that goes both ways is a backward pass that sums its rows itself, and then the forward
// step.
#pragma once

#include <optional>
#include <vector>

#include "core/problem_builder.hpp"
#include "core/summed_gradients.hpp"
#include "families/loss/checks.hpp"
#include "families/loss/rows.hpp"

namespace softlight {

class LossCall {
 public:
  /// Throws Error for any call that is not allowed. See SummedGradients for `least_terms`.
  LossCall(Loss loss, const LossArrays& arrays, const LossOptions& options,
           std::int64_t least_terms);

  /// For arrays on the CPU: throws if a class is out of range.
  void check_classes(const Context& context) const;

  /// A multiple of 16.
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// Calls `run(step)` in order, with an ops::LossRows, or a Problem or SummingPass of at least
  /// one row. `scratch` is aligned to 16 bytes, and on the call's device.
  template <class Run>
  void for_each_step(void* scratch, const Run& run) const {
    char* memory = static_cast<char*>(scratch);
    ops::LossRows rows = rows_;
    for (const auto& [array, offset] : reserved_) (rows.*array).data = memory + offset;
    const bool starts_with_rows = backward_ && !goes_both_ways_;
    const auto run_pass = [&](Problem pass) {
      if (!record_.ends_rows || goes_both_ways_) {
        set_address(pass.buffers[ops::record],
                    starts_with_rows ? rows.factors.data : rows.partials.data);
      }
      if (pass.has(ops::reduction) && !backward_) return run(SummingPass{pass, rows.total});
      run(pass);
    };

    if (starts_with_rows && runs_rows_) run(rows);
    if (summed_) {
      summed_->for_each_step(memory + summed_terms_, run_pass);
    } else if (runs_pass_ && pass_.rows > 0) {
      run_pass(pass_);
    }
    if (!starts_with_rows && runs_rows_) run(rows);
    for (Sum sum : sums_) {
      set_address(sum.problem.buffers[ops::source], (rows.*sum.terms).data);
      run(sum.problem);
    }
  }

  /// The pass over the logits alone, for a call that has rows and sums no gradient.
  [[nodiscard]] Problem pass(void* scratch) const;

 private:
  using Array = ops::LossRows::Array;

  /// A per-row gradient that is summed from one term a row.
  struct Sum {
    ops::RowArray ops::LossRows::* terms;
    Problem problem;
  };

  void place_inputs(ProblemBuilder& builder, const LossArrays& arrays, const LossOptions& options);
  void place_class_weight(ProblemBuilder& builder, const ConstView& weight);
  void place_forward(ProblemBuilder& builder, const LossArrays& arrays, const LossOptions& options);
  void place_backward(ProblemBuilder& builder, const LossArrays& arrays, const Options& options);
  void place_upstream(ProblemBuilder& builder, const LossArrays& arrays, const Options& options);
  void place_both_ways(ProblemBuilder& builder, const LossArrays& arrays, const Options& options);
  void reserve_group_sums();
  ops::RowArray place_state(ProblemBuilder& builder, const View& state);
  void place_records(ProblemBuilder& builder, void* records);
  template <class Void>
  void place_value(ProblemBuilder& builder, const char* name,
                   const std::optional<BasicView<Void>>& given);
  template <class Void>
  void place_per_row(ProblemBuilder& builder, Array array, ops::Operand operand, const char* name,
                     const std::optional<BasicView<Void>>& given);
  void place_sum(ProblemBuilder& builder, const char* name, const std::optional<View>& gradient,
                 ops::Operand operand, ops::Operand argument, ops::RowArray ops::LossRows::* terms);
  /// Returns the strides along the logits' axes, which have 0 for that of the classes.
  Strides set(Array array, const CheckedView& view, const Strides& strides);
  [[nodiscard]] Strides picked_strides(const ProblemBuilder& builder,
                                       const CheckedView& view) const;
  void merge_row_axes();
  void reserve(ops::RowArray ops::LossRows::* array, DType dtype, std::int64_t count);

  LossRecord record_;
  Dims shape_;
  bool backward_;
  bool goes_both_ways_;
  Problem pass_;
  std::optional<SummedGradients> summed_;  // if present, its steps replace `pass_`
  ops::LossRows rows_;
  bool runs_pass_ = true;
  bool runs_rows_;
  std::vector<Sum> sums_;
  /// The per-row arrays that lie in the scratch memory, and where.
  std::vector<std::pair<ops::RowArray ops::LossRows::*, std::size_t>> reserved_;
  std::size_t summed_terms_ = 0;  // they come after those
  std::size_t scratch_bytes_ = 0;
};

}  // namespace softlight
