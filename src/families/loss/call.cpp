#include "families/loss/call.hpp"

#include <limits>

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
    : record_(loss, arrays, options),
      shape_(arrays.logits.value().shape),
      least_terms_(least_terms) {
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

  Placer placer(pass_, "logits", arrays.logits.value(), scores.dim,
                options.shard ? &*options.shard : nullptr);
  place_inputs(placer, arrays, options);
  if (rows_.backward) {
    place_backward(placer, arrays, scores);
  } else {
    place_forward(placer, arrays, options);
  }
  placer.finish(ops::source);
  remove(pass_, ops::sink);
  pass_.extras.sink = -std::numeric_limits<double>::infinity();
  enter_stage(pass_, rows_.backward ? ops::Stage::finish : ops::Stage::partial);

  bias_terms_ = scratch_bytes_;
  if (Steps::are_needed(pass_)) scratch_bytes_ += Steps(pass_, least_terms).scratch_bytes();
}

void LossCall::check_classes() const { cpu::check_classes(rows_); }

std::vector<LossCall::Step> LossCall::steps(void* scratch) const {
  char* memory = static_cast<char*>(scratch);
  LossRows rows = rows_;
  for (const auto& [array, offset] : reserved_) (rows.*array).data = memory + offset;
  Problem pass = pass_;
  // Turning an axis around moves a buffer, so it needs its address before it is simplified.
  pass.buffers[ops::record].data = rows.backward ? rows.factors.data : rows.partials.data;

  std::vector<Step> steps;
  steps.reserve(2 + sums_.size());
  if (rows.backward) steps.emplace_back(rows);
  if (Steps::are_needed(pass)) {
    for (const Problem& step : Steps(pass, least_terms_).problems(memory + bias_terms_)) {
      steps.emplace_back(step);
    }
  } else if (runs_pass_) {
    simplify(pass);
    if (pass.rows > 0) steps.emplace_back(pass);
  }
  if (!rows.backward && runs_rows_) steps.emplace_back(rows);
  for (Sum sum : sums_) {
    sum.problem.buffers[ops::source].data = (rows.*sum.terms).data;
    steps.emplace_back(sum.problem);
  }
  return steps;
}

}  // namespace softlight
