#include "core/problem_builder.hpp"

#include <algorithm>

#include "core/dropout.hpp"
#include "core/overlap.hpp"

namespace softlight {

ProblemBuilder::ProblemBuilder(Problem& problem, const char* name, const ConstView& source,
                               const Axes& dim, const Shard* shard)
    : problem_(problem), shard_(shard) {
  const CheckedView& view = keep(name, source, false);
  row_axes_ = resolve_axes(dim, rank());
  for (int axis = 0; axis < rank(); ++axis) axes_[axis] = {view.shape[axis], {}};
  place(ops::source, view, view.strides);
  if (shard == nullptr) return;
  check_shard();
  problem.start = shard->start;
}

void ProblemBuilder::check_shard() const {
  if (row_axes_.count() != 1) {
    refuse("dim", "names " + std::to_string(row_axes_.count()) + " axes; a shard's row has one");
  }
  const std::int64_t width = source().shape[row_axis()];
  const auto& [start, total, partial, partials] = *shard_;
  if (total < 0 || total > std::int64_t{1} << 62) {
    refuse("total", "is " + std::to_string(total) + "; it must be from 0 to 2^62");
  }
  if (start < 0 || start > total - width) {
    refuse("start", "is " + std::to_string(start) + "; the shard's " + std::to_string(width) +
                        " positions must lie within the total of " + std::to_string(total));
  }
}

std::int64_t ProblemBuilder::row_length() const {
  return shard_ != nullptr ? shard_->total : source().shape[row_axis()];
}

Strides ProblemBuilder::strides_of(const CheckedView& view, Fit fit) const {
  if (fit == Fit::broadcast) return broadcast_strides(view, source());
  if (fit != Fit::same) return per_row_strides(view, source(), row_axes_, fit != Fit::per_row);
  check_same_shape(view, source());
  return view.strides;
}

Strides ProblemBuilder::record_strides(std::int64_t size) const {
  Strides strides{};
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (row_axes_[axis]) continue;
    strides[axis] = size;
    size = check_shape("the rows' numbers", {size, source().shape[axis]});
  }
  return strides;
}

void ProblemBuilder::place(ops::Operand operand, const Buffer& buffer, const Strides& strides) {
  for (int axis = 0; axis < rank(); ++axis) axes_[axis].stride[operand] = strides[axis];
  problem_.buffers[operand] = buffer;
}

void ProblemBuilder::place(ops::Operand operand, const CheckedView& view, const Strides& strides) {
  place(operand, {view.empty ? nullptr : const_cast<void*>(view.data), 0, view.dtype, true},
        strides);
  placed_[operand] = &view;
  if (view.dtype == DType::f64) problem_.real = DType::f64;
}

void ProblemBuilder::add_scores(const Options& options) {
  add(ops::bias, "bias", options.bias[0], Fit::broadcast);
  add(ops::second_bias, "the second bias", options.bias[1], Fit::broadcast);
  add(ops::temperature, "temperature", options.row_temperature, Fit::per_row_broadcast);
  add(ops::sink, "sink", options.row_sink, Fit::per_row_broadcast);
  add(ops::mask, "mask", options.mask, Fit::broadcast, boolean_type);
  if (options.lengths && row_axes_.count() > 1) {
    refuse("lengths", "needs rows of one axis; dim names " + std::to_string(row_axes_.count()));
  }
  add(ops::lengths, "lengths", options.lengths, Fit::per_row_broadcast, integer_types);
  if (options.causal || options.window) add_band(options);
}

void ProblemBuilder::add_band(const Options& options) {
  const Dims& shape = source().shape;
  if (rank() < 2 || row_axes_ != AxisSet().set(rank() - 1)) {
    refuse(options.causal ? "causal" : "window",
           "needs queries and keys as the last two axes, with dim the last; " +
               (source().name + (" has shape " + to_string(shape))));
  }
  const std::int64_t queries = shape[rank() - 2];
  const std::int64_t keys = row_length();
  const __int128_t diagonal = options.diagonal.value_or(keys - queries);
  __int128_t lower = -queries;
  __int128_t upper = options.causal ? diagonal + 1 : keys;
  if (options.window) {
    lower = diagonal - options.window->left;
    upper = std::min(upper, diagonal + options.window->right + 1);
  }
  // Beyond these limits a bound acts alike on every query, so it can be clamped.
  const auto limited = [&](__int128_t bound) {
    return static_cast<std::int64_t>(
        std::clamp<__int128_t>(bound - problem_.start, -queries, shape[rank() - 1]));
  };
  problem_.band = {limited(lower), limited(upper)};
  axes_[rank() - 2].stride[ops::query] = 1;
  problem_.buffers[ops::query] = {.dtype = DType::i64, .present = true};
}

void ProblemBuilder::add_dropout(const Options& options) {
  if (options.dropout == 0) return;
  DropoutRule& rule = problem_.dropout;
  rule = make_dropout_rule(options.dropout, options.seed, check_shape("x", source().shape));
  if (const auto* array = std::get_if<ConstView>(&options.seed)) {
    const CheckedView& view = keep("seed", *array, false, {array->dtype, array->dtype, ""});
    if (rule.kind == ops::Dropout::byte_mask)
      place(ops::keep, view, strides_of(view, Fit::broadcast));
  }
  if (options.dropout == 1)
    rule = {ops::Dropout::drawn, rule.threshold, {}};  // drop all, whatever a mask says
  if (rule.kind == ops::Dropout::byte_mask) return;
  std::int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    axes_[axis].stride[ops::keep] = stride;
    stride *= source().shape[axis];
  }
  problem_.buffers[ops::keep] = {.dtype = DType::i64, .present = true};
}

void ProblemBuilder::add_bias_gradients(const Options& options) {
  if (options.grad_bias[0]) {
    add(ops::side, "grad_bias", options.grad_bias[0], Fit::broadcast);
    check_gradient(placed_[ops::side], ops::bias);
  }
  add(ops::second_side, "the second grad_bias", options.grad_bias[1], Fit::broadcast);
  check_gradient(placed_[ops::second_side], ops::second_bias);
}

void ProblemBuilder::check_gradient(const CheckedView* gradient, ops::Operand argument) const {
  if (gradient != nullptr && placed_[argument] != nullptr) {
    check_same_shape(*gradient, *placed_[argument]);
  }
}

void ProblemBuilder::finish(ops::Operand in_place, ops::Operand side_in_place) {
  for (int output = 0; output < kept_count_; ++output) {
    if (!written_[output]) continue;
    const CheckedView& written = kept_[output].view;
    check_no_self_overlap(written);
    for (int index = 0; index < kept_count_; ++index) {
      const CheckedView& other = kept_[index].view;
      if (index == output) continue;
      check_no_overlap(written, other,
                       (&written == placed_[ops::out] && &other == placed_[in_place]) ||
                           (&written == placed_[ops::side] && &other == placed_[side_in_place]));
    }
  }
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (axes_[axis].size != 1)
      (row_axes_[axis] ? problem_.row : problem_.batch).push_back(axes_[axis]);
  }
}

}  // namespace softlight
