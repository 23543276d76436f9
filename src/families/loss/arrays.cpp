// The part of LossCall that checks the call's arrays, and gives each its place in the steps.
#include <utility>

#include "core/maths/row_loss.hpp"
#include "core/shard.hpp"
#include "core/workspace.hpp"
#include "families/loss/call.hpp"

namespace softlight {
namespace {

using ops::LossRows;

ops::RowArray row_array(const void* data, DType dtype = DType::f64, std::int64_t stride = 0) {
  static_assert(static_cast<int>(ops::Stored::i64) == static_cast<int>(DType::i64));
  return {static_cast<char*>(const_cast<void*>(data)), static_cast<ops::Stored>(dtype), stride};
}

/// Unlike an input, this array does not widen the arithmetic, which must be the same in the forward
/// and the backward call.
void place_beside(ProblemBuilder& builder, ops::Operand operand, const CheckedView& view,
                  const Strides& strides) {
  builder.place(operand, Buffer{const_cast<void*>(view.data), 0, view.dtype, true}, strides);
}

}  // namespace

void LossCall::place_inputs(ProblemBuilder& builder, const LossArrays& arrays,
                            const LossOptions& options) {
  rows_.class_count = builder.row_length();
  builder.add_scores(options.scores);
  builder.add(ops::row_mask, "row_mask", options.row_mask, Fit::per_row_broadcast, boolean_type);
  for (const auto& [array, operand] :
       {std::pair{LossRows::temperature, ops::temperature}, std::pair{LossRows::sink, ops::sink},
        std::pair{LossRows::row_mask, ops::row_mask}}) {
    const CheckedView* view = builder.view_of(operand);
    if (view != nullptr) set(array, *view, builder.strides_of(*view, Fit::per_row_broadcast));
  }
  if (options.weight) place_class_weight(builder, *options.weight);

  pass_.picks = {.count = record_.picks, .ignore_index = options.ignore_index};
  if (record_.recipe.soft) {
    builder.add(ops::grad, "target", arrays.target, Fit::same);
  } else if (arrays.target) {
    const char* name = rows_.recipe.cross_entropy ? "target" : "index";
    const CheckedView& view = builder.keep(name, *arrays.target, false, integer_types);
    const Strides strides = rows_.recipe.cross_entropy ? builder.strides_of(view, Fit::per_row)
                                                       : picked_strides(builder, view);
    builder.place(ops::classes, view, set(LossRows::classes, view, strides));
    pass_.picks.stride = strides[record_.axis];
    const bool reads_all = options.scores.lse || options.scores.grad_lse ||
                           (backward_ ? arrays.grad_entropy.has_value() : options.entropy);
    pass_.picks.skips_ignored = !reads_all && options.scores.empty != Empty::nan;
    if (options.weight && record_.ends_rows) {
      const ops::RowArray& weight = rows_.class_weight;
      builder.place(ops::target_weight, Buffer{weight.data, 0, options.weight->dtype, true}, {});
      pass_.picks.weight_stride = weight.stride;
    }
  }
  rows_.picks = pass_.picks;
}

void LossCall::place_class_weight(ProblemBuilder& builder, const ConstView& weight) {
  const CheckedView& view = builder.keep("weight", weight, false);
  if (view.shape != Dims{rows_.class_count}) {
    refuse("weight", "has shape " + to_string(view.shape) + "; one value for each class needs " +
                         to_string(Dims{rows_.class_count}));
  }
  rows_.class_weight = row_array(view.data, view.dtype, view.strides[0]);
  if (view.dtype == DType::f64) pass_.real = DType::f64;
  if (!record_.recipe.soft && !record_.recipe.smooth) return;
  Strides strides{};
  strides[record_.axis] = view.strides[0];
  builder.place(ops::class_weight, view, strides);
  if (shape_[record_.axis] == 0) return;
  void*& first = pass_.buffers[ops::class_weight].data;
  first = static_cast<char*>(first) + pass_.start * view.strides[0] * size_of(view.dtype);
}

void LossCall::place_forward(ProblemBuilder& builder, const LossArrays& arrays,
                             const LossOptions& options) {
  place_value(builder, "out", arrays.out);
  place_per_row(builder, LossRows::entropy, ops::row_entropy, "entropy", arrays.entropy);
  place_per_row(builder, LossRows::lse, ops::lse, "lse", options.scores.lse);
  if (arrays.state) rows_.state = place_state(builder, *arrays.state);
  const bool is_summed = rows_.total.kind != ops::LossTotal::Kind::none;
  if (record_.ends_rows) {
    if (is_summed) builder.place(ops::reduction, {.dtype = DType::f64, .present = true}, {});
    if (arrays.state && !record_.is_recomputed) place_records(builder, rows_.state.data);
    return;
  }
  if (options.shard) {
    const Partials partials = keep_partials(builder, *options.shard, record_.state_size);
    rows_.partials = row_array(partials.data);
    rows_.records = partials.records;
    runs_pass_ = options.shard->partial.has_value();
    runs_rows_ = !runs_pass_;
  } else if (arrays.state) {
    rows_.partials = std::exchange(rows_.state, {});
  } else {
    reserve(&LossRows::partials, DType::f64, record_.state_size);
  }
  place_records(builder, nullptr);
  if (runs_rows_) reserve_group_sums();
}

void LossCall::reserve_group_sums() {
  const std::int64_t groups = count_groups(rows_.rows);
  if (rows_.total.kind == ops::LossTotal::Kind::none || groups == 1) return;
  reserve(&LossRows::group_sums, DType::f64, ops::LossTerms<double>::count * groups);
}

/// The pass writes records as it goes, and the per-row step computes the results from them.
void LossCall::place_both_ways(ProblemBuilder& builder, const LossArrays& arrays,
                               const Options& options) {
  place_per_row(builder, LossRows::value, ops::row_loss, "grad", arrays.grad);
  place_per_row(builder, LossRows::lse, ops::grad_lse, "grad_lse", options.grad_lse);
  rows_.arrays[LossRows::value] = rows_.arrays[LossRows::lse] = {};
  rows_.recipe.formula = ops::Formula::loss;
  place_value(builder, "out", arrays.out);
  place_per_row(builder, LossRows::lse, ops::lse, "lse", options.lse);
  reserve(&LossRows::partials, DType::f64, record_.state_size);
  place_records(builder, nullptr);
  reserve_group_sums();
}

void LossCall::place_backward(ProblemBuilder& builder, const LossArrays& arrays,
                              const Options& options) {
  // The scores must round as they did in the forward pass, which knew only the inputs.
  const DType real = pass_.real;
  builder.add(ops::out, "dx", arrays.dx, Fit::same);
  builder.add_bias_gradients(options);
  if (pass_.real != real) {
    throw Error(ErrorKind::type, "dx or grad_bias has dtype f64; that needs an input of f64");
  }

  if (goes_both_ways_) {
    place_both_ways(builder, arrays, options);
  } else {
    place_upstream(builder, arrays, options);
  }
  place_sum(builder, "grad_sink", options.grad_sink, ops::grad_sink, ops::sink,
            &LossRows::sink_terms);
  place_sum(builder, "grad_temperature", options.grad_temperature, ops::grad_temperature,
            ops::temperature, &LossRows::temperature_terms);
}

void LossCall::place_upstream(ProblemBuilder& builder, const LossArrays& arrays,
                              const Options& options) {
  place_value(builder, "grad", arrays.grad);
  place_per_row(builder, LossRows::entropy, ops::row_entropy, "grad_entropy", arrays.grad_entropy);
  place_per_row(builder, LossRows::lse, ops::grad_lse, "grad_lse", options.grad_lse);
  rows_.partials = place_state(builder, arrays.state.value());

  if (record_.ends_rows) {
    char* const factor = rows_.total.factor.data;
    if (factor != nullptr) builder.place(ops::reduction, Buffer{factor, 0, DType::f64, true}, {});
    if (!record_.is_recomputed) place_records(builder, rows_.partials.data);
  } else {
    const std::int64_t factors = ops::pick_factor_place(record_.picks);
    reserve(&LossRows::factors, pass_.real, count_numbers(shape_, record_.axis, factors));
    builder.place(ops::record, {.dtype = pass_.real, .present = true},
                  builder.record_strides(factors));
  }
}

ops::RowArray LossCall::place_state(ProblemBuilder& builder, const View& state) {
  const bool is_bare = record_.is_recomputed && state.shape == Dims{record_.bare_size()};
  const std::int64_t size = is_bare ? record_.bare_size() : record_.state_size;
  void* data = keep_numbers(builder, "state", state, {size}, !backward_);
  if (rows_.total.kind == ops::LossTotal::Kind::mean) {
    rows_.total.factor = row_array(static_cast<double*>(data) + size - 1);
  }
  return row_array(data);
}

void LossCall::place_records(ProblemBuilder& builder, void* records) {
  builder.place(ops::record, Buffer{records, 0, DType::f64, true},
                builder.record_strides(record_.size));
}

template <class Void>
void LossCall::place_value(ProblemBuilder& builder, const char* name,
                           const std::optional<BasicView<Void>>& given) {
  if (!given) return;
  const bool is_summed = rows_.total.kind != ops::LossTotal::Kind::none;
  if (rows_.recipe.cross_entropy && !is_summed) {
    return place_per_row(builder, LossRows::value, ops::row_loss, name, given);
  }
  constexpr bool is_result = !std::is_const_v<Void>;
  const CheckedView& view = builder.keep(name, *given, is_result);
  if (!is_summed) {
    check_same_shape(view, *builder.view_of(ops::classes));
  } else if (!view.shape.empty()) {
    refuse(name, "has shape " + to_string(view.shape) + "; a mean or a sum needs ()");
  }
  if (is_summed && is_result) {
    rows_.total.out = row_array(view.data, view.dtype);
    return;
  }
  const Strides strides =
      set(LossRows::value, view, is_summed ? Strides{} : picked_strides(builder, view));
  if (record_.ends_rows) place_beside(builder, ops::row_loss, view, strides);
}

template <class Void>
void LossCall::place_per_row(ProblemBuilder& builder, Array array, ops::Operand operand,
                             const char* name, const std::optional<BasicView<Void>>& given) {
  if (!given) return;
  constexpr bool is_result = !std::is_const_v<Void>;
  const CheckedView& view = builder.keep(name, *given, is_result);
  const Strides strides =
      set(array, view, builder.strides_of(view, is_result ? Fit::per_row : Fit::per_row_broadcast));
  if (record_.ends_rows && !(is_result && goes_both_ways_))
    place_beside(builder, operand, view, strides);
}

void LossCall::place_sum(ProblemBuilder& builder, const char* name,
                         const std::optional<View>& gradient, ops::Operand operand,
                         ops::Operand argument, ops::RowArray LossRows::* terms) {
  if (!gradient) return;
  const CheckedView& view = builder.keep(name, *gradient, true);
  const Strides strides = builder.strides_of(view, Fit::per_row_broadcast);
  builder.check_gradient(&view, argument);
  if (view.empty) return;
  if (record_.ends_rows) return place_beside(builder, operand, view, strides);
  reserve(terms, DType::f64, rows_.rows);
  const Strides term_strides = builder.record_strides(1);
  AxisList axes;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    if (axis == record_.axis) continue;
    Axis own{shape_[axis], {}};
    own.stride[ops::source] = term_strides[axis];
    own.stride[ops::lse] = strides[axis];
    axes.push_back(own);
  }
  const Buffer total{gradient->data, 0, view.dtype, true};
  sums_.push_back({terms, make_sum({.dtype = DType::f64, .present = true}, total, axes)});
}

Strides LossCall::set(Array array, const CheckedView& view, const Strides& strides) {
  rows_.arrays[array] = row_array(view.data, view.dtype, strides[record_.axis]);
  for (int axis = shape_.size() - 1, own = 0; axis >= 0; --axis) {
    if (axis != record_.axis) rows_.axes[own++].stride[array] = strides[axis];
  }
  Strides per_row = strides;
  per_row[record_.axis] = 0;
  return per_row;
}

Strides LossCall::picked_strides(const ProblemBuilder& builder, const CheckedView& view) const {
  if (view.shape.size() != shape_.size()) return builder.strides_of(view, Fit::per_row);
  if (reduced_shape(view.shape, record_.axis) == reduced_shape(shape_, record_.axis)) {
    return view.strides;
  }
  refuse(view.name, "has shape " + to_string(view.shape) + "; but for axis " +
                        std::to_string(record_.axis) + ", it must have the shape of logits, " +
                        to_string(shape_));
}

void LossCall::reserve(ops::RowArray LossRows::* array, DType dtype, std::int64_t count) {
  rows_.*array = row_array(nullptr, dtype);
  reserved_.emplace_back(array, scratch_bytes_);
  scratch_bytes_ += scratch_bytes_for(count, dtype);
}

}  // namespace softlight
