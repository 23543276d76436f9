#include "core/summed_gradients.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/workspace.hpp"

namespace softlight {
namespace {

// The longest chain of additions that the error bounds allow.
constexpr std::int64_t most_turns = 32;

/// A layout is a copy of the pass in which this operand stands for the terms.
constexpr ops::Operand terms = ops::source;

bool is_per_row(ops::Operand operand) { return operand >= ops::element_operand_count; }

/// Each shard sums the same terms for a sink or a temperature, and must get the same bits whatever
/// its layout.
bool keeps_row_order(const Problem& problem) {
  return problem.recipe.stage == ops::Stage::finish &&
         (problem.has(ops::grad_sink) || problem.has(ops::grad_temperature));
}

/// The axes along which an operand varies, in the memory order of the pass's output.
std::vector<Axis*> axes_of(Problem& problem, ops::Operand operand) {
  std::vector<Axis*> axes;
  if (!is_per_row(operand)) {
    for (Axis& axis : problem.row) axes.push_back(&axis);
  }
  for (Axis& axis : problem.batch) axes.push_back(&axis);
  if (is_per_row(operand) && keeps_row_order(problem)) return axes;
  std::ranges::sort(
      axes, {}, [](const Axis* axis) { return std::pair(std::abs(axis->stride[ops::out]), axis); });
  return axes;
}

bool is_summed(Problem& problem, ops::Operand gradient) {
  return std::ranges::any_of(axes_of(problem, gradient), [gradient](const Axis* axis) {
    return axis->size != 1 && axis->stride[gradient] == 0;
  });
}

void copy_operand(const Problem& from, ops::Operand original, Problem& to, ops::Operand copy) {
  to.buffers[copy] = from.buffers[original];
  for (int axis = 0; axis < to.row.size(); ++axis)
    to.row[axis].stride[copy] = from.row[axis].stride[original];
  for (int axis = 0; axis < to.batch.size(); ++axis) {
    to.batch[axis].stride[copy] = from.batch[axis].stride[original];
  }
}

}  // namespace

Problem make_sum(const Buffer& terms, const Buffer& total, std::span<const Axis> axes) {
  Problem sum;
  sum.recipe = {.formula = ops::Formula::sum, .writes_lse = true};
  sum.real = terms.dtype;
  sum.coefficients = {1, 1, 1, 0};
  sum.extras = {0, 1, -std::numeric_limits<double>::infinity(), 1};
  sum.buffers[ops::source] = terms;
  sum.buffers[ops::lse] = total;
  for (const Axis& axis : axes) (axis.stride[ops::lse] == 0 ? sum.row : sum.batch).push_back(axis);
  simplify(sum);
  return sum;
}

SummedGradients::SummedGradients(const Problem& call, std::int64_t least_terms) : pass_(call) {
  for (const ops::Operand gradient :
       {ops::side, ops::second_side, ops::grad_sink, ops::grad_temperature}) {
    if (pass_.buffers[gradient].data == nullptr) remove(pass_, gradient);  // it has no elements
  }
  // A loss's recipe must stay that of its records.
  if (!pass_.recipe.is_loss()) pass_.recipe.weighs_scores = pass_.has(ops::grad_temperature);
  if (!pass_.has(ops::side)) {
    copy_operand(pass_, ops::second_side, pass_, ops::side);
    remove(pass_, ops::second_side);
  }
  if (!keeps_row_order(pass_)) order_axes(pass_.batch, ops::out, pass_.buffers);
  pass_.rows = merge_axes(pass_.batch);
  pass_.width = merge_axes(pass_.row);

  redirect_row_gradient(ops::grad_sink);
  redirect_row_gradient(ops::grad_temperature);
  redirect_bias_gradients(least_terms);

  const std::int64_t size = pass_.batch[turn_axis_].size;
  add_pass(turns_, size / turns_, 0);
  if (size % turns_ != 0) add_pass(size % turns_, 1, size / turns_);
}

void SummedGradients::redirect_row_gradient(ops::Operand gradient) {
  if (!pass_.has(gradient) || !is_summed(pass_, gradient)) return;
  Problem layout = pass_;
  add_sum(layout, gradient, reserve(layout, gradient));
}

void SummedGradients::redirect_bias_gradients(std::int64_t least_terms) {
  if (!pass_.has(ops::side) || (!pass_.has(ops::second_side) && !is_summed(pass_, ops::side)))
    return;
  choose_turns(least_terms);
  Problem layout = pass_;
  // The remainder after the whole turns gets one more place on the axis.
  std::int64_t& size = layout.batch[turn_axis_].size;
  size = size / turns_ + (size % turns_ == 0 ? 0 : 1);
  const std::size_t offset = reserve(layout, ops::side);
  add_sum(layout, ops::side, offset);
  if (pass_.has(ops::second_side)) add_sum(layout, ops::second_side, offset);
  remove(pass_, ops::second_side);
}

void SummedGradients::choose_turns(std::int64_t least_terms) {
  std::int64_t longest = 1;
  for (int index = 0; index < pass_.batch.size(); ++index) {
    const Axis& axis = pass_.batch[index];
    if (axis.stride[ops::side] == 0 && axis.stride[ops::second_side] == 0 && axis.size >= longest) {
      longest = axis.size;
      turn_axis_ = index;
    }
  }
  const std::int64_t most = std::min(longest, most_turns);
  const auto wanted = std::clamp<std::int64_t>(pass_.rows * pass_.width / least_terms, 1, most);
  // A remainder costs one more pass and more terms, so prefer a nearby divisor.
  turns_ = wanted;
  for (std::int64_t near = wanted - wanted / 3; near <= std::min(most, wanted * 3 / 2); ++near) {
    if (longest % near == 0 && (near <= wanted || longest % turns_ != 0)) turns_ = near;
  }
}

std::size_t SummedGradients::reserve(Problem& layout, ops::Operand gradient) {
  std::int64_t count = 1;
  remove(layout, terms);
  for (Axis* axis : axes_of(layout, gradient)) {
    axis->stride[terms] = count;
    count *= axis->size;
  }
  layout.buffers[terms] = {.dtype = pass_.real, .present = true};
  copy_operand(layout, terms, pass_, gradient);

  const std::size_t offset = scratch_bytes_;
  scratch_bytes_ += scratch_bytes_for(count, pass_.real);
  redirected_.emplace_back(gradient, offset);
  return offset;
}

void SummedGradients::add_sum(Problem& layout, ops::Operand gradient, std::size_t offset) {
  AxisList axes;
  for (const Axis* axis : axes_of(layout, gradient)) {
    if (axis->size == 1) continue;
    Axis own{axis->size, {}};
    own.stride[ops::source] = axis->stride[terms];
    own.stride[ops::lse] = axis->stride[gradient];
    axes.push_back(own);
  }
  sums_.push_back({make_sum(layout.buffers[terms], layout.buffers[gradient], axes), offset});
}

void SummedGradients::add_pass(std::int64_t turns, std::int64_t places, std::int64_t done_places) {
  Problem& step = passes_.emplace_back(pass_);
  Axis& axis = step.batch[turn_axis_];
  Axis whole_place = axis;
  for (int operand = 0; operand < ops::operand_count && done_places > 0; ++operand) {
    if (operand != ops::side) whole_place.stride[operand] *= turns_;
  }
  advance(step.buffers, whole_place, done_places);
  axis.size = places;
  if (turns > 1) {
    step.turns = {turns, axis.stride};
    for (std::int64_t& stride : step.turns.stride) stride *= places;
    step.turns.stride[ops::side] = 0;
  }
  simplify(step);
  if (step.rows == 0) passes_.pop_back();
}

}  // namespace softlight
