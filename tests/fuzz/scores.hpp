// What the dense operations and the losses have in common.
#pragma once

#include <array>

#include "fuzz/calls.hpp"
#include "softlight/shard.h"

namespace softlight::fuzz {

inline Shape any_shape(Choices& choices) {
  Shape shape(choices.pick({2, 2, 2, 1, 3, 3, 4, 0}));
  std::int64_t room = 1 << 13;
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    *size = choices.one_in(8) ? choices.byte() * 19 : choices.below(choices.pick({6, 20, 70}));
    if (*size == 0 && !choices.one_in(4)) *size = 3;
    *size = std::min(*size, room);
    room /= std::max<std::int64_t>(*size, 1);
  }
  return shape;
}

/// An array x with its axes, score options and shard.
class Scores {
 public:
  Scores(Choices& choices, Arena& arena, bool one_axis) : choices_(choices), arena_(arena) {
    if (one_axis && shape.empty()) shape = {5};
    const int rank = static_cast<int>(shape.size());
    axis = rank == 0 ? 0 : rank - 1 - (choices.one_in(3) ? choices.below(rank) : 0);
    options.dim[0] = choices.integer(choices.one_in(2) ? axis : axis - rank);
    in_row_.resize(rank);
    for (int other = 0; other < rank; ++other) {
      in_row_[other] = other == axis || (!one_axis && choices.one_in(10));
      if (in_row_[other] && other != axis) options.dim[options.dim_count++] = other;
    }
    const bool is_plain = options.dim_count == 1 && rank > 0;
    options.dim_count = choices.constant(options.dim_count);
    total = rank == 0 ? 1 : shape[axis];
    options.scale = choices.number({1, 1, 0.3, -2, 0});
    options.temperature = choices.number({1, 1, 1, 0.5, 0.01, 3, 1, 0});
    options.empty = choices.constant(choices.below(2));
    options.batch_invariant = choices.one_in(6);
    if (choices.one_in(2)) return;
    choose_scores();
    if (wants()) options.mask = arena.input(SL_BOOLEAN, broadcast());
    if ((is_plain || choices.spoils()) && wants())
      options.lengths = arena.input(choices.pick({SL_I32, SL_I64}), per_row());
    if ((is_plain && rank > 1 && axis == rank - 1) || choices.spoils()) choose_band();
  }

  /// Drops, as a rule, the options that divergences and selections refuse.
  void keep_only_scores() {
    if (choices_.spoils()) return;
    options.sink = nullptr;
    options.row_sink = nullptr;
    options.causal = 0;
    options.window = nullptr;
    options.diagonal = nullptr;
    options.empty = SL_EMPTY_ZERO;
    options.batch_invariant = 0;
  }

  Shape per_row() {
    const bool keeps = choices_.one_in(3);
    Shape rows;
    for (std::size_t index = 0; index < shape.size(); ++index) {
      if (keeps || !in_row_[index]) rows.push_back(in_row_[index] ? 1 : shape[index]);
    }
    return rows;
  }

  Shape broadcast() {
    Shape some = shape;
    for (std::int64_t& size : some) size = choices_.one_in(3) ? 1 : size;
    return some;
  }

  int any_type() { return choices_.one_in(6) ? any_float(choices_) : dtype; }

  /// The options of a forward or a backward call.
  const sl_options* options_for(bool backward, bool has_lse) {
    sl_options* all = arena_.keep(options);
    const auto gradient = [&](const sl_view* view, const Shape& its_shape) {
      const bool fits = backward && view != nullptr;
      return (fits && choices_.one_in(2)) || choices_.spoils()
                 ? arena_.output(any_type(), its_shape)
                 : nullptr;
    };
    for (const int index : {0, 1})
      all->grad_bias[index] = gradient(options.bias[index], bias_shapes_[index]);
    all->grad_sink = gradient(options.row_sink, row_shape_);
    all->grad_temperature = gradient(options.row_temperature, row_shape_);
    if (has_lse && backward != choices_.spoils()) {
      all->grad_lse = arena_.input(any_type(), per_row());
    } else if (has_lse) {
      all->lse = arena_.output(any_type(), per_row());
    }
    choices_.resize(*all);
    return all;
  }

  /// Makes x a shard of a longer row.
  sl_shard cut() {
    const std::int64_t start = choices_.pick({0, 3, 200});
    total += start + choices_.pick({0, 1, 77});
    sl_shard shard = SL_SHARD_INIT;
    shard.start = choices_.integer(start);
    shard.total = choices_.integer(total);
    choices_.resize(shard);
    return shard;
  }

 private:
  bool wants() { return choices_.one_in(3); }

  void choose_scores() {
    if (wants()) options.softcap = choices_.number({5, 0.5});
    for (const int index : {0, 1}) {
      if (wants())
        options.bias[index] = arena_.input(any_type(), bias_shapes_[index] = broadcast());
    }
    row_shape_ = choices_.one_in(6) ? Shape{} : per_row();
    if (wants()) {
      options.temperature = choices_.number({1});
      options.row_temperature = arena_.input(any_type(), row_shape_);
    }
    if (wants()) options.row_sink = arena_.input(any_type(), row_shape_);
    if (options.row_sink == nullptr ? wants() : choices_.spoils())
      options.sink = arena_.keep(choices_.number({0, 30}));
  }

  void choose_band() {
    options.causal = wants();
    if (wants())
      options.window = arena_.keep(
          sl_window{choices_.integer(choices_.below(40)), choices_.integer(choices_.below(4))});
    if ((options.causal != 0 || options.window != nullptr) && wants()) {
      options.diagonal = arena_.keep(choices_.integer(choices_.below(20) - 5));
    }
  }

  Choices& choices_;
  Arena& arena_;
  std::vector<bool> in_row_;
  std::array<Shape, 2> bias_shapes_;
  Shape row_shape_;

 public:
  Shape shape = any_shape(choices_);
  int dtype = any_float(choices_);
  int axis = 0;
  std::int64_t total = 0;
  sl_options options = SL_OPTIONS_INIT;
};

/// Calls `step` for the partial step, and then for the finishing one, whose partial results are
/// this shard's own or anything at all.
inline void run_both_steps(Choices& choices, Arena& arena, sl_shard& shard, std::int64_t count,
                           const std::function<bool()>& step) {
  const sl_view* own = shard.partial = arena.dense_output(SL_F64, {count});
  const bool written = step() && own != nullptr;
  if (!choices.spoils()) shard.partial = nullptr;
  shard.partials =
      written && choices.one_in(2)
          ? arena.keep(sl_view{own->data, SL_F64, 2, arena.keep_all({1, count}), nullptr})
          : arena.dense_output(SL_F64, {choices.pick({2, 1, 3}), count});
  step();
  shard.partials = nullptr;
}

}  // namespace softlight::fuzz
