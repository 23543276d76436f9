// The maths of one row, written once for GPU scalars and CPU vectors.
//
// Any part of a row boils down to a State; states merge in any grouping; the whole row's state
// and its sink settle into a Whole, which gives the per-row results and a Finish; and the Finish
// turns each element into its result.
//
// `Math` supplies the number type and its primitives:
//   Real                     a scalar, or a vector on which `mask ? a : b` works
//   constant(double)         that number as a Real
//   infinity(), nan()
//   max(a, b)                may or may not pass a NaN on
//   exp(t, rate)             e^(t * rate) for t <= 0; 0 at -inf, and NaN for NaN
//   log1p(t), reciprocal(t)  for t >= 0 and t >= 1; NaN for NaN
#pragma once

#include "core/maths/state.hpp"

namespace softlight::ops {

template <class Math, Recipe recipe>
struct Row {
  using Real = typename Math::Real;
  using RowState = State<Real>;
  using Numbers = Coefficients<Real>;
  static constexpr Formula formula = recipe.formula;
  static constexpr bool pads_with_zero =
      formula == Formula::softmax_grad_from_y || formula == Formula::sum;

  struct Whole {
    RowState elements;  // without the sink
    Real live;          // their total weight; 0 for an empty row
    Real fill;          // what an empty row gives
    Real top;           // the largest z, the sink included
    Real shift;         // how far that is above the elements' largest
    Real ratio;         // exp(-shift)
    Real sink_weight;   // exp(sink - top)
    Real total;         // of all weights, against `top`
    Real rest;          // total - 1, with its digits, where ties are counted
  };

  struct Finish {
    Real pivot;
    Real factor;
    Real offset;  // for an empty row, its fill
    Real total;   // 0 for an empty row
  };

  /// The source value that adds nothing to a state, beside a gradient of 0.
  static SOFTLIGHT_INLINE Real padding() { return pads_with_zero ? zero() : -Math::infinity(); }

  /// The state of no elements yet, for a part whose largest score is `max`.
  static SOFTLIGHT_INLINE RowState start(Real max = -Math::infinity()) {
    return {max, zero(), zero(), zero()};
  }

  /// What is taken off the scores. A part that is all -inf takes off 0, and so makes no NaN.
  static SOFTLIGHT_INLINE Real pivot(Real max) { return max == -Math::infinity() ? zero() : max; }

  static SOFTLIGHT_INLINE Real weight(Real score, Real pivot, const Numbers& numbers) {
    const Real weight = Math::exp(score - pivot, numbers.sharpness);
    if constexpr (recipe.greedy) return score == pivot ? one() : weight;
    return weight;
  }

  /// Adds one element. `value` is a score (gain * x) or a saved y; `pivot` is pivot(state.max).
  static SOFTLIGHT_INLINE void add(RowState& state, Real value, Real grad, Real pivot,
                                   const Numbers& numbers) {
    add_weighted(state, value, weight(value, pivot, numbers), grad, pivot);
  }

  /// The same, for a caller that has the weight (`term`) and keeps it for `result_weighted`.
  static SOFTLIGHT_INLINE void add_weighted(RowState& state, Real value, Real term, Real grad,
                                            Real pivot) {
    if constexpr (formula == Formula::sum) {
      state.sum += value;
    } else if constexpr (formula == Formula::softmax_grad_from_y) {
      state.sum += value;
      state.dot += value * grad;
    } else if constexpr (formula == Formula::log_softmax_grad_from_y) {
      state.sum = value == -Math::infinity() ? state.sum : one();
      state.dot += grad;
    } else {
      if constexpr (recipe.counts_ties()) {
        state.ties = value == pivot ? state.ties + one() : state.ties;
        state.sum = value == pivot ? state.sum : state.sum + term;
      } else {
        state.sum += term;
      }
      if constexpr (formula == Formula::softmax_grad_from_x) state.dot += term * grad;
      if constexpr (formula == Formula::log_softmax_grad_from_x) state.dot += grad;
      if constexpr (recipe.weighs_scores) {
        const Real moment = term == zero() ? zero() : term * (value - pivot);
        state.moment += moment;
        if constexpr (formula == Formula::softmax_grad_from_x) state.cross += moment * grad;
        if constexpr (formula == Formula::log_softmax_grad_from_x) {
          state.cross += value == -Math::infinity() ? zero() : value * grad;
        }
      }
    }
  }

  /// Rescales a part's state to `max`, the maximum of a larger part.
  static SOFTLIGHT_INLINE RowState rebase(RowState state, Real max, const Numbers& numbers) {
    if constexpr (recipe.reads_scores()) {
      const Real ratio = decay(state.max, max, numbers);
      if constexpr (recipe.weighs_scores) {
        const Real gap = state.max == max ? zero() : state.max - max;
        const Real drop = ratio == zero() ? zero() : gap * ratio;
        state.moment = state.moment * ratio + drop * (state.sum + state.ties);
        if constexpr (formula == Formula::softmax_grad_from_x) {
          state.cross = state.cross * ratio + drop * state.dot;
        }
      }
      if constexpr (recipe.counts_ties()) {
        state.sum = state.max == max ? state.sum : state.sum + state.ties;
        state.ties = state.max == max ? state.ties : zero();
      }
      state.sum *= ratio;
      if constexpr (formula == Formula::softmax_grad_from_x) state.dot *= ratio;
      state.max = max;
    }
    return state;
  }

  /// Joins two parts that are weighted against the same maximum.
  static SOFTLIGHT_INLINE RowState join(RowState left, const RowState& right) {
    left.sum += right.sum;
    if constexpr (recipe.counts_ties()) left.ties += right.ties;
    if constexpr (recipe.reads_grad()) left.dot += right.dot;
    if constexpr (recipe.weighs_scores) {
      left.moment += right.moment;
      left.cross += right.cross;
    }
    return left;
  }

  static SOFTLIGHT_INLINE RowState merge(const RowState& left, const RowState& right,
                                         const Numbers& numbers) {
    const Real max = Math::max(left.max, right.max);
    return join(rebase(left, max, numbers), rebase(right, max, numbers));
  }

  /// For a row with no sink.
  static SOFTLIGHT_INLINE Whole settle(const RowState& row, const Numbers& numbers) {
    Real live = row.sum;
    if constexpr (recipe.counts_ties()) {
      live = row.max == Math::infinity() ? Math::nan() : row.sum + row.ties;
    }
    const Real top = row.max == zero() ? zero() : row.max * numbers.sharpness;
    const Real rest = row.sum + (row.ties - one());
    return {row, live, numbers.empty_fill, top, zero(), one(), zero(), live, rest};
  }

  /// A sink of -inf gives the same results as none.
  static SOFTLIGHT_INLINE Whole settle(const RowState& row, Real sink, const Numbers& numbers) {
    Whole whole = settle(row, numbers);
    whole.fill = sink == -Math::infinity() ? whole.fill : zero();
    // The product is 0, or NaN for a sink that spoils its row.
    whole.live = sink == -Math::infinity() ? whole.live : whole.live + sink * zero();
    if constexpr (recipe.reads_scores()) {
      const Real lead = sink == -Math::infinity() ? sink : sink - whole.top;
      whole.shift = lead > zero() ? lead : zero();
      whole.ratio = Math::exp(-whole.shift, one());
      whole.sink_weight = Math::exp(lead > zero() ? zero() : lead, one());
      whole.top = lead > zero() ? sink : whole.top;
      const Real others = (row.sum + row.ties) * whole.ratio;
      whole.rest = lead > zero() ? others : whole.rest + whole.sink_weight;
      whole.rest = sink == Math::infinity() ? others * zero() : whole.rest;
      whole.total = whole.live * whole.ratio + whole.sink_weight;
    }
    return whole;
  }

  /// A saved y and the sink's saved probability are weights already. A row with neither is empty.
  static SOFTLIGHT_INLINE Whole settle_saved(const RowState& row, Real probability,
                                             const Numbers& numbers) {
    Whole whole = settle(row, numbers);
    whole.fill = probability == zero() ? whole.fill : zero();
    whole.live += probability * zero();  // NaN for a sink that spoils its row
    whole.sink_weight = probability;
    whole.total += probability;
    return whole;
  }

  static SOFTLIGHT_INLINE Real logsumexp(const Whole& row) {
    if constexpr (formula == Formula::sum) return row.elements.sum;
    const Real finite = row.top + Math::log1p(row.rest);
    return row.total == zero() ? -Math::infinity() : finite;
  }

  /// What goes to the operand `grad_sink`. A forward formula gives the sink's probability, which is
  /// 0 in an empty row: the backward pass would mistake a NaN there for a NaN row.
  static SOFTLIGHT_INLINE Real sink_gradient(const Whole& row, Real grad_lse,
                                             const Numbers& numbers) {
    const Real inverse = recipe.reads_scores() ? Math::reciprocal(row.total) : one();
    const Real probability = row.sink_weight * inverse;
    if constexpr (!recipe.is_backward()) return row.total == zero() ? zero() : probability;
    const Real live = probability * (grad_lse - mean_grad(row, inverse));
    const Real sharp = numbers.sharpness == Math::infinity() ? zero() * row.total : live;
    return row.total == zero() ? row.fill : sharp;
  }

  /// The sum of dz * dz/dT, with dz/dT = -s / T^2.
  static SOFTLIGHT_INLINE Real temperature_gradient(const Whole& row, Real grad_lse,
                                                    const Numbers& numbers) {
    const RowState& state = row.elements;
    const Real inverse = Math::reciprocal(row.total);
    const Real unit = row.ratio * inverse;
    const Real excess = grad_lse - mean_grad(row, inverse);
    Real sum = excess * (state.moment * unit);
    if constexpr (formula == Formula::softmax_grad_from_x) {
      // The sum of dz, in a form that is exactly 0 where the maximum cannot matter.
      const Real of_dz =
          grad_lse * (row.live * unit) + row.sink_weight * inverse * mean_grad(row, inverse);
      sum += state.cross * unit + state.max * of_dz;
    } else {
      sum += state.cross + state.max * (excess * (row.live * unit));
    }
    const Real live = -(sum * numbers.slope) * numbers.slope;
    return row.live == zero() ? row.fill : live;
  }

  /// The Finish for a part of `row` whose own maximum is `part_max`. Its results reuse the weights
  /// that `add` worked out against that maximum. With no such weights, pass the row's maximum.
  static SOFTLIGHT_INLINE Finish finish(const Whole& row, Real part_max, Real grad_lse,
                                        const Numbers& numbers) {
    const RowState& state = row.elements;
    Finish finish{zero(), zero(), zero(), row.live};
    if constexpr (formula == Formula::softmax_grad_from_y) {
      finish.offset = state.dot - grad_lse;
    } else if constexpr (formula == Formula::log_softmax_grad_from_y) {
      finish.factor = numbers.slope * (state.dot - grad_lse);
    } else if constexpr (formula == Formula::log_softmax) {
      finish.pivot = pivot(state.max);
      finish.offset = row.total > zero() ? row.shift + Math::log1p(row.rest) : Math::nan();
    } else if constexpr (formula != Formula::sum) {
      const Real inverse = row.ratio * Math::reciprocal(row.total);
      Real factor = inverse * decay(part_max, state.max, numbers);
      if constexpr (formula == Formula::log_softmax_grad_from_x) factor *= state.dot - grad_lse;
      if constexpr (formula == Formula::logsumexp_grad) factor *= grad_lse;
      if constexpr (recipe.is_backward()) factor *= numbers.slope;
      finish.pivot = pivot(part_max);
      finish.factor = row.live == zero() ? row.fill : factor;
      finish.offset = state.dot * inverse - grad_lse;
    }
    finish.offset = row.live == zero() ? row.fill : finish.offset;
    return finish;
  }

  /// What an excluded element gives.
  static SOFTLIGHT_INLINE Real excluded(const Finish& finish) {
    const Real fill = finish.total == zero() ? finish.offset : zero();
    return formula == Formula::log_softmax ? fill - Math::infinity() : fill;
  }

  /// For a backward formula, this is the gradient of a bias; see Extras::chain.
  static SOFTLIGHT_INLINE Real result(const Finish& finish, Real value, Real grad,
                                      const Numbers& numbers) {
    return result_weighted(finish, value, weight(value, finish.pivot, numbers), grad, numbers);
  }

  static SOFTLIGHT_INLINE Real result_weighted(const Finish& finish, Real value, Real term,
                                               Real grad, const Numbers& numbers) {
    if constexpr (formula == Formula::log_softmax) {
      return (value - finish.pivot) * numbers.sharpness - finish.offset;
    } else if constexpr (!recipe.reads_grad()) {
      return term * finish.factor;
    } else {
      const Real live = gradient(finish, value, term, grad, numbers);
      return finish.total == zero() ? finish.offset : live;
    }
  }

 private:
  static SOFTLIGHT_INLINE Real zero() { return Math::constant(0.0); }
  static SOFTLIGHT_INLINE Real one() { return Math::constant(1.0); }

  /// exp(from - to), and 1 for equal infinities.
  static SOFTLIGHT_INLINE Real decay(Real from, Real to, const Numbers& numbers) {
    const Real ratio = Math::exp(from - to, numbers.sharpness);
    return from == to ? one() : ratio;
  }

  /// The gradient's mean under the probabilities, or its sum for a log form. Each dz subtracts this
  /// times its probability.
  static SOFTLIGHT_INLINE Real mean_grad(const Whole& row, Real inverse_total) {
    Real mean = row.elements.dot;
    if constexpr (formula == Formula::softmax_grad_from_x) mean *= row.ratio * inverse_total;
    return row.live == zero() ? zero() : mean;
  }

  static SOFTLIGHT_INLINE Real gradient(const Finish& finish, Real value, Real term, Real grad,
                                        const Numbers& numbers) {
    if constexpr (formula == Formula::softmax_grad_from_y) {
      // Multiply by y last, so that a subnormal result is rounded only once.
      return value * ((grad - finish.offset) * numbers.slope);
    } else if constexpr (formula == Formula::log_softmax_grad_from_y) {
      return numbers.slope * grad - Math::exp(value, one()) * finish.factor;
    } else if constexpr (formula == Formula::softmax_grad_from_x) {
      return term * (finish.factor * (grad - finish.offset));
    } else {
      return numbers.slope * grad - term * finish.factor;
    }
  }
};

}  // namespace softlight::ops
