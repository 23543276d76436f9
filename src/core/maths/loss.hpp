// The maths of a loss on the elements of a row, in place of ops::Row. `Math` is as for ops::Row,
// plus `largest`, the largest finite number. RowLoss does the work that comes once a row.
//
// With soft targets, a state's `dot` is the sum of class weight * target, and `cross` that of the
// same times (s - max); for the units of `cross` and `gap`, see DepthScales. `moment` is the sum of
// weight * (z - max z), and with an entropy, `cross` is that of weight * (z - max z)^2. Sums are
// taken against the maximum, so that a shift of the whole row costs no digits.
#pragma once

#include "core/maths/row.hpp"

namespace softlight::ops {

/// A row's `record` for `loss_grad` holds these, in the arithmetic's type, and then a PickFactor
/// for each pick. With d = (s - pivot) * sharpness and w = exp(d), the gradient of a score s is
///   w * linear
///   + w * extra * d                                 with an entropy
///   + (w * extra - class weight * target) * soft    with soft targets
///   - class weight * even                           with smoothing
template <class Real>
struct LossFactors {
  Real pivot;
  Real linear;
  Real extra;
  Real soft;
  Real even;
  /// 1 for a live row. Any other row is not read, and this is what its elements give: 0 or NaN.
  Real fate;
};
inline constexpr int loss_factor_count = 6;

/// For a pass that ends its rows. It has at most one pick, whose gradient it computes in advance.
template <class Real>
struct TargetFactors : LossFactors<Real> {
  long long target;  // its position; under 0 for none
  Real at_target;
};

template <class Real, bool ends_rows>
struct FactorsChoice {
  using Type = LossFactors<Real>;
};

template <class Real>
struct FactorsChoice<Real, true> {
  using Type = TargetFactors<Real>;
};

/// What a pick does to the gradient of its class. Usually it adds a term. At a probability near 1
/// that sum would cancel, so the pick replaces the gradient with one from the other probabilities.
template <class Real>
struct PickFactor {
  Real kept;  // 1 or 0
  Real added;

  [[nodiscard]] SOFTLIGHT_INLINE Real applied_to(Real gradient) const {
    return gradient * kept + added;
  }
};

/// The place of a pick's PickFactor in the record.
constexpr long long pick_factor_place(long long pick) { return loss_factor_count + 2 * pick; }

/// `cross` (for soft targets) and `gap` are sums of share * (s - max), multiplied by these scales.
/// The scales keep the sums finite for any finite scores, as long as the shares add up to at most
/// 2^7 and 2^31. Smaller scales would push tiny shares out of the normal range. The scales grow at
/// extreme sharpness, where tiny differences count and large ones give an infinite loss anyway.
template <class Math, class Real = typename Math::Real>
struct DepthScales {
  static SOFTLIGHT_INLINE DepthScales at(Real sharpness) {
    const Real growth = Math::max(sharpness * Math::constant(0x1p-32), Math::constant(1.0));
    return {growth * Math::constant(0x1p-8), growth * Math::constant(0x1p-32)};
  }

  /// The sharpness divided by each scale.
  static SOFTLIGHT_INLINE DepthScales undoing(Real sharpness) {
    const Real rest = -Math::max(-sharpness, Math::constant(-0x1p32));
    return {rest * Math::constant(0x1p8), rest * Math::constant(0x1p32)};
  }

  /// (score - pivot) * scale, even if the difference overflows.
  static SOFTLIGHT_INLINE Real depth(Real score, Real pivot, Real scale) {
    const Real half = Math::constant(0.5);
    return (score * half - pivot * half) * (scale + scale);
  }

  Real cross;
  Real gap;
};

template <class Math, Recipe recipe>
struct LossRow {
  using Real = typename Math::Real;
  using RowState = State<Real>;
  using Numbers = Coefficients<Real>;
  using Finish = typename FactorsChoice<Real, recipe.ends_rows>::Type;
  using Plain = Row<Math, Recipe{.formula = Formula::logsumexp, .writes_lse = true}>;
  static constexpr bool pads_with_zero = false;

  static SOFTLIGHT_INLINE Real padding() { return Plain::padding(); }
  static SOFTLIGHT_INLINE RowState start(Real max = -Math::infinity()) { return Plain::start(max); }
  static SOFTLIGHT_INLINE Real pivot(Real max) { return Plain::pivot(max); }
  static SOFTLIGHT_INLINE Real weight(Real score, Real pivot, const Numbers& numbers) {
    return Plain::weight(score, pivot, numbers);
  }

  /// `included` is 1 or 0. If 0, the score must be -inf.
  static SOFTLIGHT_INLINE void add_weighted(RowState& state, Real score, Real weight, Real target,
                                            Real class_weight, Real included, Real pivot,
                                            const Numbers& numbers) {
    Plain::add_weighted(state, score, weight, zero(), pivot);
    if constexpr (recipe.uses(Field::moment)) {
      const Real depth = finite_depth(score, pivot, numbers);
      state.moment += weight * depth;
      if constexpr (has_second_moment) state.cross += weight * depth * depth;
    }
    [[maybe_unused]] const auto add = [&](Real& sum, Real term) SOFTLIGHT_LAMBDA {
      const Real more = sum + term;
      sum = included == zero() ? sum : more;
    };
    // A share of 0 adds nothing, even at -inf. Under Empty::nan it gives NaN there, as in PyTorch:
    // the fill is then NaN, which no share equals.
    [[maybe_unused]] const auto add_depth = [&](Real& sum, Real share,
                                                Real scale) SOFTLIGHT_LAMBDA {
      const Real more = sum + share * Scales::depth(score, pivot, scale);
      sum = included != zero() && share != numbers.empty_fill ? more : sum;
    };
    if constexpr (recipe.soft) {
      add(state.dot, class_weight * target);
      add_depth(state.cross, class_weight * target, Scales::at(numbers.sharpness).cross);
    }
    if constexpr (recipe.smooth) {
      add(state.mass, class_weight);
      add_depth(state.gap, class_weight, Scales::at(numbers.sharpness).gap);
      add(state.count, Math::constant(1.0));
    }
  }

  static SOFTLIGHT_INLINE RowState rebase(RowState state, Real max, const Numbers& numbers) {
    if constexpr (recipe.uses(Field::moment)) {
      const Real fall = state.max == max ? zero() : state.max - max;
      const Real ratio = Math::exp(fall, numbers.sharpness);
      const Real drop = fall * numbers.sharpness;
      const Real step = times(ratio, drop);
      const Real total = state.sum + state.ties;
      if constexpr (has_second_moment) {
        state.cross =
            state.cross * ratio + step * (state.moment + state.moment) + times(step * total, drop);
      }
      state.moment = state.moment * ratio + step * total;
    }
    [[maybe_unused]] const auto drop_times = [&](Real share, Real scale) SOFTLIGHT_LAMBDA {
      return state.max == max ? zero() : times(share, Scales::depth(state.max, max, scale));
    };
    if constexpr (recipe.soft)
      state.cross += drop_times(state.dot, Scales::at(numbers.sharpness).cross);
    if constexpr (recipe.smooth)
      state.gap += drop_times(state.mass, Scales::at(numbers.sharpness).gap);
    return Plain::rebase(state, max, numbers);
  }

  static SOFTLIGHT_INLINE RowState join(RowState left, RowState right) {
    for_each_field<recipe>([&](Field field, int /*place*/) SOFTLIGHT_LAMBDA {
      if (field != Field::max) left[field] += right[field];
    });
    return left;
  }

  static SOFTLIGHT_INLINE RowState merge(const RowState& left, const RowState& right,
                                         const Numbers& numbers) {
    const Real max = Math::max(left.max, right.max);
    return join(rebase(left, max, numbers), rebase(right, max, numbers));
  }

  /// The gradient of a score, before its picks' factors are applied and before `settled`.
  static SOFTLIGHT_INLINE Real gradient(const Finish& row, Real score, Real target,
                                        Real class_weight, const Numbers& numbers) {
    const Real term = weight(score, row.pivot, numbers);
    Real result = term * row.linear;
    if constexpr (recipe.entropy)
      result += term * finite_depth(score, row.pivot, numbers) * row.extra;
    if constexpr (recipe.soft) result += (term * row.extra - class_weight * target) * row.soft;
    if constexpr (recipe.smooth) result -= class_weight * row.even;
    return result;
  }

  /// The last step of every gradient. A row that is not live may hold anything, so it gives `fate`.
  static SOFTLIGHT_INLINE Real settled(const Finish& row, Real gradient) {
    return row.fate == Math::constant(1.0) ? gradient : row.fate;
  }

  static SOFTLIGHT_INLINE Real excluded(const Finish& row) { return settled(row, zero()); }

 private:
  using Scales = DepthScales<Math>;
  static constexpr bool has_second_moment = recipe.entropy && recipe.weighs_scores;

  static SOFTLIGHT_INLINE Real zero() { return Math::constant(0.0); }

  /// A product in which 0 times infinity is 0.
  static SOFTLIGHT_INLINE Real times(Real factor, Real value) {
    return factor == zero() ? zero() : factor * value;
  }

  /// z - max z, kept finite so that its product with the weight of a score of -inf is 0.
  static SOFTLIGHT_INLINE Real finite_depth(Real score, Real pivot, const Numbers& numbers) {
    return Math::max((score - pivot) * numbers.sharpness, Math::constant(-Math::largest));
  }
};

template <class Math, Recipe recipe, bool = recipe.is_loss()>
struct RowChoice {
  using Type = Row<Math, recipe>;
};

template <class Math, Recipe recipe>
struct RowChoice<Math, recipe, true> {
  using Type = LossRow<Math, recipe>;
};

template <class Math, Recipe recipe>
using RowFor = typename RowChoice<Math, recipe>::Type;

/// How a pick's score goes into a record. NaN stands for a class that is excluded or in another
/// shard; a score of NaN has spoilt the row's state already.
template <class Math, class Real = typename Math::Real>
SOFTLIGHT_INLINE Real recorded_pick(bool included, Real score) {
  // NOLINTNEXTLINE(misc-redundant-expression): true but for NaN
  const Real number = score == score ? score : Math::constant(0.0);
  return included ? number : Math::nan();
}

}  // namespace softlight::ops
