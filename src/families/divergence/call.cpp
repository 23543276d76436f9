#include "families/divergence/call.hpp"

#include <cmath>

#include "core/axes.hpp"
#include "core/coefficients.hpp"
#include "core/diagnostics.hpp"
#include "core/operation.hpp"
#include "core/shard.hpp"

namespace softlight {
namespace {

using ops::DivergenceKind;
constexpr std::int64_t record_size = ops::DivergenceRecord<double>::size;

const char* name_of(Divergence divergence) {
  if (divergence > Divergence::js) {
    refuse("divergence",
           "is " + std::to_string(static_cast<int>(divergence)) + "; kl and js are allowed");
  }
  return divergence == Divergence::kl ? "kl_divergence" : "js_divergence";
}

DivergenceKind kind_of(Divergence divergence, const DivergenceOptions& options) {
  const char* name = name_of(divergence);
  if (divergence == Divergence::kl) {
    if (options.beta != DivergenceOptions{}.beta) refuse(name, "takes no beta");
    return options.reverse ? DivergenceKind::reverse_kl : DivergenceKind::kl;
  }
  if (options.reverse) refuse(name, "takes no reverse");
  if (!(options.beta >= 0 && options.beta <= 1)) {
    refuse("beta", "is " + to_string(options.beta) + "; it must be from 0 to 1");
  }
  if (options.beta == 0) return DivergenceKind::kl;
  return options.beta == 1 ? DivergenceKind::reverse_kl : DivergenceKind::js;
}

void check_combination(const char* name, const DivergenceArrays& arrays,
                       const DivergenceOptions& options) {
  const auto require = [name](bool holds, const char* complaint) {
    if (!holds) refuse(name, complaint);
  };
  check_only_scores(name, options.scores);
  check_reduction(options.reduction);
  require(arrays.logits && arrays.target_logits, "needs logits and target_logits");
  require(arrays.out || arrays.grad, "needs out, grad or both");
  require(arrays.grad.has_value() == (arrays.dx || arrays.target_dx),
          "needs dx or target_dx with grad, and only then");
  const bool is_mean = options.reduction == Reduction::mean;
  if (arrays.out && arrays.grad) {
    require(!arrays.state, "takes no state with both out and grad");
    require(!is_mean,
            "takes no mean with both out and grad, since it learns the denominator too late; ask "
            "for a sum or no reduction, and divide grad by the denominator");
  }
  require(!is_mean || !arrays.grad || arrays.state, "needs the state for the gradient of a mean");
}

void take_numbers(Problem& problem, const ops::Unrounded<double>& side, double coldness) {
  problem.coefficients = {side.gain, coldness, coldness, 0};
  problem.extras.softcap = side.softcap;
}

}  // namespace

std::int64_t divergence_state_size(const Dims& shape, const DivergenceOptions& options) {
  const int axis = class_axis("logits", shape, options.scores.dim);
  const std::int64_t each = shape[axis] < least_recorded_classes ? 0 : record_size;
  return count_numbers(shape, axis, each) + (options.reduction == Reduction::mean ? 1 : 0);
}

DivergenceCall::DivergenceCall(Divergence divergence, const DivergenceArrays& arrays,
                               const DivergenceOptions& options)
    : kind(kind_of(divergence, options)) {
  check_combination(name_of(divergence), arrays, options);
  const Options& scores = options.scores;
  const int axis = class_axis("logits", arrays.logits->shape, scores.dim);
  rows.recipe.formula = arrays.grad ? ops::Formula::logsumexp_grad : ops::Formula::logsumexp;
  numbers.sides.student = numbers.sides.teacher = unrounded_scores(rows, scores);
  if (options.target) {
    Options own = scores;
    own.scale = options.target->scale;
    own.softcap = options.target->softcap;
    numbers.sides.teacher = unrounded_scores(rows, own);
  }
  const double coldness = 1 / scores.temperature;
  if (std::isinf(coldness))
    refuse("temperature", "is " + to_string(scores.temperature) + "; its inverse must be finite");
  take_numbers(rows, numbers.sides.student, coldness);
  numbers.shares = {1 - options.beta, options.beta};
  if (!fits_in_f32(options.beta) || !fits_in_f32(1 - options.beta)) rows.real = DType::f64;

  ProblemBuilder builder(rows, "logits", *arrays.logits, axis, nullptr);
  builder.add(ops::grad, "target_logits", arrays.target_logits, Fit::same);
  builder.add_scores(scores);
  builder.add(ops::row_mask, "row_mask", options.row_mask, Fit::per_row_broadcast, boolean_type);
  builder.add(ops::out, "dx", arrays.dx, Fit::same);
  builder.add(ops::side, "target_dx", arrays.target_dx, Fit::same);
  const bool is_mean = options.reduction == Reduction::mean;
  const auto check_single = [](const CheckedView& view) {
    if (view.shape.empty()) return;
    refuse(view.name, "has shape " + to_string(view.shape) + "; a mean or a sum needs ()");
  };
  builder.add(ops::grad_lse, "grad", arrays.grad, Fit::per_row_broadcast);
  if (arrays.grad && is_mean) check_single(*builder.view_of(ops::grad_lse));
  if (options.reduction == Reduction::none) {
    builder.add(ops::lse, "out", arrays.out, Fit::per_row);
  } else if (arrays.out) {
    check_single(builder.keep("out", *arrays.out, true));
    total.kind = is_mean ? ops::LossTotal::Kind::mean : ops::LossTotal::Kind::sum;
    total.out = {static_cast<char*>(arrays.out->data), static_cast<ops::Stored>(arrays.out->dtype)};
  }

  if (arrays.state) {
    // Short rows are recorded too if the state has room, as in a graph that serves every width.
    const Dims& shape = arrays.logits->shape;
    const std::int64_t full = count_numbers(shape, axis, record_size) + (is_mean ? 1 : 0);
    const bool has_records = arrays.state->shape == Dims{full};
    const std::int64_t size = has_records ? full : divergence_state_size(shape, options);
    auto* state =
        static_cast<double*>(keep_numbers(builder, "state", *arrays.state, {size}, !arrays.grad));
    if (is_mean && arrays.grad) mean_factor = state + size - 1;
    if (is_mean && !arrays.grad) total.factor.data = reinterpret_cast<char*>(state + size - 1);
    if (has_records) {
      builder.place(ops::record, Buffer{state, 0, DType::f64, true},
                    builder.record_strides(record_size));
      if (arrays.grad) rows.recipe.stage = ops::Stage::finish;
    }
  }
  builder.finish(ops::source, ops::grad);
  simplify(rows);
}

Problem DivergenceCall::side(bool is_teacher) const {
  Problem own = rows;
  if (is_teacher) {
    move_operand(own, ops::grad, ops::source);
    move_operand(own, ops::side, ops::out);
    take_numbers(own, numbers.sides.teacher, rows.coefficients.slope);
  }
  remove(own, ops::grad);
  remove(own, ops::side);
  return own;
}

bool DivergenceCall::measures() const {
  if (rows.recipe.stage == ops::Stage::finish) return false;
  return !writes_gradients() || rows.has(ops::lse) || has_total() || kind == DivergenceKind::js ||
         rows.has(kind == DivergenceKind::kl ? ops::side : ops::out);
}

std::string DivergenceCall::describe() const {
  const std::string name = std::array{"kl", "reverse_kl", "js"}[static_cast<int>(kind)];
  return to_string(rows, name + (writes_gradients() ? "_grad" : ""));
}

}  // namespace softlight
