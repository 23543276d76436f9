#include "families/loss/call.hpp"

#include <limits>
#include <type_traits>

#include "core/axes.hpp"
#include "core/coefficients.hpp"
#include "core/shard.hpp"
#include "families/loss/rows.hpp"

namespace softlight {
namespace {

using ops::LossRows;

LossRows::Total total_of(Loss loss, Reduction reduction) {
  if (!is_cross_entropy(loss) || reduction == Reduction::none) return LossRows::Total::none;
  return reduction == Reduction::mean ? LossRows::Total::mean : LossRows::Total::sum;
}

}  // namespace

LossCall::LossCall(Loss loss, const LossArrays& arrays, const LossOptions& options,
                   std::int64_t least_terms)
    : record_(loss, arrays, options), shape_(arrays.logits.value().shape) {
  check_combination(loss, arrays, options);
  const Options& scores = options.scores;
  pass_.recipe.formula = ops::Formula::loss;
  pass_.recipe.greedy = !is_cross_entropy(loss);  // says which temperatures are allowed
  set_numbers(pass_, Operation::log_softmax, scores);
  pass_.recipe = record_.recipe;
  pass_.batch_invariant = scores.batch_invariant;

  rows_.recipe = record_.recipe;
  for (int field = 0; field < ops::all_fields; ++field) {
    if (record_.recipe.uses(static_cast<ops::Field>(field))) rows_.fields |= 1U << field;
  }
  rows_.record_size = record_.size;
  rows_.backward = is_backward(loss);
  rows_.is_cross_entropy = is_cross_entropy(loss);
  rows_.total = total_of(loss, options.reduction);
  rows_.numbers = pass_.coefficients;
  rows_.shared_sink = pass_.extras.sink;
  rows_.smoothing = options.label_smoothing;
  rows_.z_loss = options.z_loss;
  rows_.rows = record_.rows;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    if (axis != record_.axis) rows_.axes[rows_.axis_count++] = {shape_[axis], {}};
  }

  ProblemBuilder builder(pass_, "logits", arrays.logits.value(), scores.dim,
                         options.shard ? &*options.shard : nullptr);
  place_inputs(builder, arrays, options);
  if (rows_.backward) {
    place_backward(builder, arrays, scores);
  } else {
    place_forward(builder, arrays, options);
  }
  builder.finish(ops::source);
  remove(pass_, ops::sink);
  pass_.extras.sink = -std::numeric_limits<double>::infinity();
  enter_stage(pass_, rows_.backward ? ops::Stage::finish : ops::Stage::partial);

  if (!SummedGradients::are_needed(pass_)) {
    simplify(pass_);
    return;
  }
  bias_terms_ = scratch_bytes_;
  scratch_bytes_ += bias_gradients_.emplace(pass_, least_terms).scratch_bytes();
}

void LossCall::check_classes() const { cpu::check_classes(rows_); }

Problem LossCall::pass(void* scratch) const {
  Problem pass;
  for_each_step(scratch, [&pass](const auto& step) {
    if constexpr (std::is_same_v<decltype(step), const Problem&>) pass = step;
  });
  return pass;
}

}  // namespace softlight
