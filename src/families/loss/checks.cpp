#include "families/loss/checks.hpp"

#include <array>
#include <cmath>

#include "core/operation.hpp"
#include "core/shard.hpp"
#include "families/loss/rows.hpp"

namespace softlight {
namespace {

const char* name_of(Loss loss) {
  constexpr std::array names{"cross_entropy", "log_probs", "cross_entropy_backward",
                             "log_probs_backward", "cross_entropy_with_gradient"};
  const auto index = static_cast<std::size_t>(loss);
  if (index >= names.size()) refuse("loss", "is " + std::to_string(index) + "; 0 to 4 are allowed");
  return names[index];
}

void check_numbers(const LossOptions& options) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    refuse("label_smoothing",
           "is " + to_string(options.label_smoothing) + "; it must be from 0 to 1");
  }
  if (!std::isfinite(options.z_loss)) {
    refuse("z_loss", "is " + to_string(options.z_loss) + "; it must be finite");
  }
  check_reduction(options.reduction);
}

}  // namespace

void check_combination(Loss loss, const LossArrays& arrays, const LossOptions& options) {
  const char* name = name_of(loss);
  const auto require = [name](bool holds, const char* complaint) {
    if (!holds) refuse(name, complaint);
  };
  const Options& scores = options.scores;
  check_numbers(options);
  require(!scores.accumulate, "takes no accumulate");
  require(scores.dropout == 0 && !scores.undropped, "takes no dropout");
  check_sink_probability(name, ops::Formula::loss, scores);
  check_summed_gradients(name, is_backward(loss), scores);
  if (is_cross_entropy(loss)) {
    require(!options.entropy, "takes no entropy");
  } else {
    require(!options.weight && options.label_smoothing == 0 && options.z_loss == 0,
            "takes no weight, label_smoothing or z_loss");
    require(arrays.target || options.entropy, "needs a target, or entropy");
  }
  require(options.entropy || (!arrays.entropy && !arrays.grad_entropy),
          "needs the option entropy for that array or its gradient");

  if (!is_backward(loss)) {
    require(arrays.out.has_value() == arrays.target.has_value(),
            "needs out for a target, and only then");
    require(arrays.entropy || !options.entropy, "needs an array for the entropy");
    require(!arrays.grad && !arrays.grad_entropy && !arrays.dx && !scores.grad_lse,
            "takes no grad, grad_entropy, grad_lse or dx");
    return;
  }
  if (loss == Loss::cross_entropy_with_gradient) {
    require(arrays.grad && arrays.out && arrays.dx, "needs grad, out and dx");
    require(!arrays.state && !options.shard, "takes no state and no shard");
    require(options.reduction != Reduction::mean,
            "takes no mean, whose denominator it learns too late; ask for a sum or no reduction, "
            "and divide grad by the denominator");
  } else {
    require(arrays.state && arrays.dx, "needs state and dx");
    require(!arrays.out && !arrays.entropy && !scores.lse, "takes no out, entropy or lse");
  }
  require(arrays.target || !arrays.grad, "takes no grad without a target");
  require((scores.bias[0] || !scores.grad_bias[0]) && (scores.bias[1] || !scores.grad_bias[1]),
          "needs the bias for its grad_bias");
  require(!options.shard || (!options.shard->partial && !options.shard->partials),
          "takes no partial or partials");
}

LossRecord::LossRecord(Loss loss, const LossArrays& arrays, const LossOptions& options) {
  const char* name = name_of(loss);
  if (!arrays.logits) refuse(name, "needs logits");
  if (!arrays.target && is_cross_entropy(loss)) refuse(name, "needs a target");
  const Dims& shape = arrays.logits->shape;
  axis = class_axis("logits", shape, options.scores.dim);

  recipe = {.formula = ops::Formula::loss,
            .greedy = !is_cross_entropy(loss) &&
                      (options.scores.temperature == 0 || options.scores.row_temperature),
            .weighs_scores = options.scores.row_temperature.has_value(),
            .stage = ops::Stage::partial,
            .soft = is_cross_entropy(loss) && arrays.target && arrays.target->dtype <= DType::f64,
            .smooth = is_cross_entropy(loss) && options.label_smoothing != 0,
            .entropy = !is_cross_entropy(loss) && options.entropy,
            .cross_entropy = is_cross_entropy(loss),
            .z_loss = options.z_loss != 0};
  if (arrays.target && !recipe.soft) {
    const Dims& given = arrays.target->shape;
    check_shape("target", given);
    picks = is_cross_entropy(loss) || given.size() != shape.size() ? 1 : given[axis];
  }
  size = recipe.field_count() + picks;
  rows = count_numbers(shape, axis, 1);
  const bool is_mean = is_cross_entropy(loss) && options.reduction == Reduction::mean;
  state_size = count_numbers(shape, axis, size) + (is_mean ? 1 : 0);
  ends_rows = (!options.shard && rows > 0 && (picks == 1 || !arrays.target || recipe.soft)) ||
              loss == Loss::cross_entropy_with_gradient;
  // Where the index has an axis for the picks, a graph sizes the state before it knows their
  // number. So such a call always has records.
  const bool has_pick_axis =
      !is_cross_entropy(loss) && arrays.target && arrays.target->shape.size() == shape.size();
  is_recomputed = ends_rows && !has_pick_axis && shape[axis] < least_recorded_classes;
  // Summing one group takes a GPU two launches either way, and the per-row step needs no workspace.
  const bool sums_one_group = loss == Loss::cross_entropy && options.reduction != Reduction::none &&
                              count_groups(rows) == 1;
  if (sums_one_group && !is_recomputed && !options.scores.lse) ends_rows = false;
}

std::int64_t loss_state_size(Loss loss, const LossArrays& arrays, const LossOptions& options) {
  return LossRecord(loss, arrays, options).state_size;
}

}  // namespace softlight
