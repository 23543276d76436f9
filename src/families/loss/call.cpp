#include "families/loss/call.hpp"

#include <algorithm>
#include <limits>
#include <span>
#include <type_traits>

#include "core/axes.hpp"
#include "core/coefficients.hpp"
#include "core/shard.hpp"
#include "families/loss/rows.hpp"

namespace softlight {
namespace {

using ops::LossRows;

ops::LossTotal::Kind total_of(Loss loss, Reduction reduction) {
  using enum ops::LossTotal::Kind;
  if (!is_cross_entropy(loss) || reduction == Reduction::none) return none;
  return reduction == Reduction::mean ? mean : sum;
}

}  // namespace

LossCall::LossCall(Loss loss, const LossArrays& arrays, const LossOptions& options,
                   std::int64_t least_terms)
    : record_(loss, arrays, options),
      shape_(arrays.logits.value().shape),
      backward_(is_backward(loss)),
      goes_both_ways_(loss == Loss::cross_entropy_with_gradient),
      runs_rows_(!record_.ends_rows || goes_both_ways_) {
  check_combination(loss, arrays, options);
  const Options& scores = options.scores;
  pass_.recipe.formula = ops::Formula::loss;
  pass_.recipe.greedy = !is_cross_entropy(loss);  // says which temperatures are allowed
  set_numbers(pass_, Operation::log_softmax, scores);
  pass_.loss = {options.label_smoothing, 1 - options.label_smoothing, options.z_loss};
  if (!fits_in_f32(options.label_smoothing) || !fits_in_f32(options.z_loss))
    pass_.real = DType::f64;
  pass_.recipe = record_.recipe;
  if (backward_) pass_.recipe.formula = ops::Formula::loss_grad;
  pass_.batch_invariant = scores.batch_invariant;

  rows_.recipe = pass_.recipe;
  for (int field = 0; field < ops::all_fields; ++field) {
    if (record_.recipe.uses(static_cast<ops::Field>(field))) rows_.fields |= 1U << field;
  }
  rows_.record_size = record_.size;
  rows_.total.kind = total_of(loss, options.reduction);
  rows_.total.empty_fill = pass_.coefficients.empty_fill;
  rows_.numbers = pass_.coefficients;
  rows_.shared_sink = pass_.extras.sink;
  rows_.loss = pass_.loss;
  rows_.rows = record_.rows;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    if (axis != record_.axis) rows_.axes[rows_.axis_count++] = {shape_[axis], {}};
  }

  ProblemBuilder builder(pass_, "logits", arrays.logits.value(), scores.dim,
                         options.shard ? &*options.shard : nullptr);
  place_inputs(builder, arrays, options);
  if (backward_) {
    place_backward(builder, arrays, scores);
  } else {
    place_forward(builder, arrays, options);
  }
  builder.finish(ops::source);
  merge_row_axes();
  ops::Recipe& recipe = pass_.recipe;
  if (record_.ends_rows) {
    recipe.ends_rows = true;
    if (!pass_.has(ops::record)) recipe.weighs_scores = pass_.has(ops::grad_temperature);
    const bool reads_record = pass_.has(ops::record) && !goes_both_ways_;
    if (backward_) enter_stage(pass_, reads_record ? ops::Stage::finish : ops::Stage::whole);
  } else {
    remove(pass_, ops::sink);
    pass_.extras.sink = -std::numeric_limits<double>::infinity();
    // The per-row step handles these options.
    recipe.cross_entropy = recipe.z_loss = false;
    if (backward_) recipe.weighs_scores = recipe.greedy = false;
    enter_stage(pass_, backward_ ? ops::Stage::finish : ops::Stage::partial);
    // Picks of one class are summed, in an order that the plan decides.
    if (record_.picks > 1) pass_.batch_invariant = scores.batch_invariant;
  }

  if (!SummedGradients::are_needed(pass_)) {
    simplify(pass_);
    return;
  }
  summed_terms_ = scratch_bytes_;
  scratch_bytes_ += summed_.emplace(pass_, least_terms).scratch_bytes();
}

/// Fewer axes make a row quicker to locate.
void LossCall::merge_row_axes() {
  int count = 0;
  for (const LossRows::Axis axis : std::span(rows_.axes, rows_.axis_count)) {
    if (axis.size == 1) continue;
    LossRows::Axis& last = rows_.axes[std::max(count - 1, 0)];
    const auto follows = [&](long long before, long long own) { return own == before * last.size; };
    if (count > 0 && std::ranges::equal(last.stride, axis.stride, follows)) {
      last.size *= axis.size;
    } else {
      rows_.axes[count++] = axis;
    }
  }
  rows_.axis_count = count;
}

void LossCall::check_classes(const Context& context) const { cpu::check_classes(rows_, context); }

Problem LossCall::pass(void* scratch) const {
  Problem pass;
  for_each_step(scratch, [&](const auto& step) {
    if constexpr (std::is_same_v<decltype(step), const Problem&>) pass = step;
    if constexpr (std::is_same_v<decltype(step), const SummingPass&>) {
      pass = step.pass;
      set_address(pass.buffers[ops::reduction], scratch);
    }
  });
  return pass;
}

}  // namespace softlight
