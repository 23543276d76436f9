// What a loss does once for each row: forward, from the row's state to its results; backward, from
// the upstream gradients to the factors of its elements. `Math` is as in core/maths/loss.hpp.
#pragma once

#include "core/maths/loss.hpp"
#include "core/maths/total.hpp"

namespace softlight::ops {

/// One class that a row singles out. A row with none takes a score of NaN, and counts if it has
/// soft targets.
template <class Real>
struct Pick {
  Real score;    // as `recorded_pick` gives it
  Real weight;   // of its class
  Real counted;  // 1, or 0 if it is ignored
};

/// The gradients with respect to a row's results.
template <class Real>
struct Upstream {
  Real loss;  // of its cross-entropy; 0 for log-probabilities, and unless the row counts
  Real entropy;
  Real lse;
};

/// A score's gradient is its probability times the row's *pull*, less its own share of that pull.
/// At a peak, which has over half of the probability, those two nearly cancel. So its share is kept
/// apart, and multiplied by the probability of everything else.
template <class Real>
struct Pulls {
  Real peak{};
  Real other{};
  Real depth{};  // the sum of share * (z - max z), or of share * z in a sunk row

  SOFTLIGHT_INLINE Pulls operator+(const Pulls& more) const {
    return {peak + more.peak, other + more.other, depth + more.depth};
  }
};

template <class Real>
struct LossGradients {
  LossFactors<Real> factors;
  Real at_peak;  // but for smoothing's share
  Real sink;
  Real temperature;
};

/// The recipe is a run-time argument, so that one kernel can serve all recipes. Where it is a
/// constant, the compiler removes the unused branches.
template <class Math>
class RowLoss {
 public:
  using Real = typename Math::Real;
  using Plain = Row<Math, Recipe{.formula = Formula::logsumexp, .writes_lse = true}>;

  /// Fields of the state that the recipe does not use must be 0. `kept` is 1, or 0 for a row that
  /// `row_mask` leaves out, whose picks must not count.
  SOFTLIGHT_INLINE RowLoss(Recipe recipe, const typename Plain::Whole& whole,
                           const Coefficients<Real>& numbers, const LossNumbers<Real>& loss,
                           Real kept = Math::constant(1.0))
      : recipe_(recipe),
        whole_(whole),
        numbers_(numbers),
        loss_(loss),
        kept_(kept),
        pivot_(Plain::pivot(whole.elements.max)),
        unit_(whole.ratio * Math::reciprocal(whole.total)) {
    if (recipe.greedy) {  // The pass computed these as 0 times infinity.
      State<Real>& state = whole_.elements;
      state.moment = numbers.sharpness == Math::infinity() ? zero() : state.moment;
      state.cross = numbers.sharpness == Math::infinity() ? zero() : state.cross;
    }
    if (recipe.is_backward() && !recipe.entropy) return;  // A logarithm is most of a row's cost.
    const Real live = whole.shift + Math::log1p(whole.rest);
    const Real unless_empty = whole.total > zero() ? live : Math::nan();
    offset_ = whole.live == zero() ? whole.fill : unless_empty;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real logsumexp() const {
    return if_kept(Plain::logsumexp(whole_));
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real entropy() const {
    const Real live = times(unit_, whole_.live * offset_ - whole_.elements.moment);
    return if_kept(whole_.live == zero() ? whole_.fill : live);
  }

  /// A cross-entropy, or else a log-probability.
  [[nodiscard]] SOFTLIGHT_INLINE Real value(const Pick<Real>& pick) const {
    if (!recipe_.cross_entropy) return picked_log_probability(pick);
    return pick.counted == zero() ? zero() : cross_entropy<true>(pick, one());
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real picked_log_probability(const Pick<Real>& pick) const {
    return pick.counted == zero() ? zero() : log_probability(pick.score, one());
  }

  /// The same as `value`, but quicker for a finite loss. `any(mask)` is true if any lane is set.
  template <class Any>
  [[nodiscard]] SOFTLIGHT_INLINE Real value(const Pick<Real>& pick, const Any& any) const {
    if (!recipe_.cross_entropy) return picked_log_probability(pick);
    const Real loss = finite_loss(pick);
    if (!any(loss * zero() != zero())) return loss;
    return loss * zero() == zero() ? loss : value(pick);
  }

  template <class Any>
  [[nodiscard]] SOFTLIGHT_INLINE LossTerms<Real> terms(const Pick<Real>& pick,
                                                       const Any& any) const {
    const Real shrinkage = Math::constant(LossTerms<Real>::shrinkage);
    const Real weight = pick.counted == zero() ? zero() : pick.weight;
    const Real usual = finite_loss(pick);
    if (!any(usual * zero() != zero())) return {usual, weight, usual * shrinkage};
    const Real loss = usual * zero() == zero() ? usual : value(pick);
    const Real again = cross_entropy<true>(pick, shrinkage);
    // A small `again` means that the tiny share of an infinite loss underflowed, so keep `loss`.
    const Real shrunk = again * again > one() ? again : loss;
    return {loss, weight, loss * zero() == zero() ? loss * shrinkage : shrunk};
  }

  /// The upstream gradient of minus a pick's log-probability, from that of the pick's `value`.
  [[nodiscard]] SOFTLIGHT_INLINE Real share_of(const Pick<Real>& pick, Real upstream) const {
    const Real share = recipe_.cross_entropy ? upstream * (own_share() * pick.weight) : -upstream;
    return pick.counted == zero() ? zero() : if_number(pick.score, share, zero());
  }

  [[nodiscard]] SOFTLIGHT_INLINE Pulls<Real> pulls_of(const Pick<Real>& pick, Real share) const {
    Pulls<Real> pulls{if_peak(pick.score, share, zero()), if_peak(pick.score, zero(), share)};
    if (recipe_.weighs_scores) {
      const Real score = pick.score == -Math::infinity() ? zero() : pick.score;
      const Real term = if_sunk(times(score, share * numbers_.sharpness), depth(score, share));
      pulls.depth = share == zero() ? zero() : term;
    }
    return pulls;
  }

  /// `pulls` is the sum over the row's picks, and `counted` is 0 if all of those are ignored.
  [[nodiscard]] SOFTLIGHT_INLINE LossGradients<Real> gradients(const Upstream<Real>& by,
                                                               Pulls<Real> pulls,
                                                               Real counted) const {
    const State<Real>& state = whole_.elements;
    Real by_lse = by.lse;
    if (recipe_.z_loss) {
      const Real more = times(by.loss, (loss_.z_loss + loss_.z_loss) * logsumexp());
      by_lse += whole_.total == zero() ? zero() : more;
    }
    const Real picked = pulls.peak + pulls.other;
    Real unpicked = zero();  // the rest of `pull_on_sink`
    Real soft = zero();
    if (recipe_.soft) {
      soft = by.loss * own_share();
      const Real pull = soft * state.dot;
      pulls = pulls + Pulls<Real>{if_peak(pivot_, pull, zero()), if_peak(pivot_, zero(), pull),
                                  soft_depth(soft)};
      unpicked += pull;
    }
    Real even = zero();
    if (recipe_.smooth) {
      even = even_share(by.loss);
      pulls = pulls + Pulls<Real>{zero(), even * state.mass, even_depth(even)};
      unpicked += even * state.mass;
    }
    pulls.other = whole_.live == zero() ? zero() : pulls.other;

    const Real of_sink = whole_.sink_weight * Math::reciprocal(whole_.total);
    const Real of_elements = whole_.live * unit_;  // 1 - of_sink
    Real from_others = unit_ * (pulls.other + by_lse);
    Real pull_on_sink = pulls.peak + pulls.other;
    Real bend = zero();
    if (recipe_.entropy) {
      const Real spread = by.entropy == zero() ? zero() : entropy();
      bend = -unit_ * by.entropy;
      from_others += times(bend, spread + of_sink - offset_);
      pull_on_sink += by.entropy * (of_elements - spread);
      unpicked += by.entropy * (of_elements - spread);
    }
    const Real linear = from_others + unit_ * pulls.peak;
    const Real at_peak = from_others - if_peak(pivot_, pulls.peak * (whole_.rest * unit_), zero());

    const Real slope = numbers_.slope;
    const Real fate = unless_idle(by, counted, whole_.live == zero() ? whole_.fill : one());
    LossFactors<Real> factors{pivot_,       linear * slope, bend * slope,
                              soft * slope, even * slope,   fate};
    // With no class to single out, the pass takes the peak's share from the sum.
    if (recipe_.soft) {
      factors.linear = at_peak * slope;
      factors.extra = if_peak(pivot_, state.dot, zero());
    }

    const Real to_sink = of_sink * pull_on_sink;
    const Real by_sink = whole_.total == zero() ? whole_.fill : to_sink + of_sink * by_lse;
    // The sum of dz * z, split at the pivot. A shift of the row and its sink changes only lse.
    const Real moments = linear * state.moment + times(bend, state.cross) - pulls.depth;
    const Real by_pivot = if_sunk((by_lse + picked) * of_elements - of_sink * unpicked,
                                  by_lse * of_elements - to_sink);
    const Real by_temperature = -(moments + pivot_ * by_pivot * slope) * slope;
    return {factors, at_peak * slope, unless_idle(by, counted, by_sink),
            fate == one() ? by_temperature : fate};
  }

  [[nodiscard]] SOFTLIGHT_INLINE PickFactor<Real> factor_of(const LossGradients<Real>& row,
                                                            const Pick<Real>& pick,
                                                            Real share) const {
    const Real score = pick.counted == zero() ? Math::nan() : pick.score;
    const Real whole = recipe_.smooth ? row.at_peak - row.factors.even * pick.weight : row.at_peak;
    return {if_peak(score, zero(), one()), if_peak(score, whole, -share * numbers_.slope)};
  }

  struct SingleGradients {
    LossGradients<Real> row;
    PickFactor<Real> pick;
  };

  /// All of the above for a row with at most one pick. `by.loss` is the gradient of its `value`.
  [[nodiscard]] SOFTLIGHT_INLINE SingleGradients gradients(Upstream<Real> by,
                                                           const Pick<Real>& pick) const {
    const Real share = share_of(pick, by.loss);
    by.loss = recipe_.cross_entropy ? (pick.counted == zero() ? zero() : by.loss) : zero();
    const LossGradients<Real> row = gradients(by, pulls_of(pick, share), pick.counted);
    return {row, factor_of(row, pick, share)};
  }

  /// A row's part of the upstream gradient of a mean, whose `factor` the forward call left.
  static SOFTLIGHT_INLINE Real of_mean(Real upstream, Real factor) {
    return times(factor, upstream);
  }

 private:
  using Scales = DepthScales<Math>;

  static SOFTLIGHT_INLINE Real zero() { return Math::constant(0.0); }
  static SOFTLIGHT_INLINE Real one() { return Math::constant(1.0); }

  /// A product in which 0 times infinity is 0.
  static SOFTLIGHT_INLINE Real times(Real factor, Real value) {
    return factor == zero() ? zero() : factor * value;
  }

  static SOFTLIGHT_INLINE Real if_number(Real value, Real then, Real otherwise) {
    return value == value ? then : otherwise;  // NOLINT(misc-redundant-expression): a NaN test
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real if_peak(Real score, Real then, Real otherwise) const {
    const Real peak = unit_ > Math::constant(0.5) ? pivot_ : Math::nan();
    return score == peak ? then : otherwise;
  }

  /// In a *sunk* row the sink has over half of the probability. Little then offsets a pick's own
  /// term in the temperature's gradient, which would cancel if it were split at the pivot.
  [[nodiscard]] SOFTLIGHT_INLINE Real if_sunk(Real then, Real otherwise) const {
    const Real of_elements = whole_.live == zero() ? one() : whole_.live * unit_;
    return of_elements < Math::constant(0.5) ? then : otherwise;
  }

  /// Gives 0 in place of `value` for a greedy row, and for a row that no result depends on. Under
  /// Empty::nan every row counts as used, as in PyTorch.
  [[nodiscard]] SOFTLIGHT_INLINE Real unless_idle(const Upstream<Real>& by, Real counted,
                                                  Real value) const {
    Real wanted = counted + numbers_.empty_fill;
    wanted = by.lse == zero() ? wanted : one();
    if (recipe_.entropy) wanted = by.entropy == zero() ? wanted : one();
    if (recipe_.greedy) {
      const Real flat = whole_.total > zero() ? zero() : wanted;
      wanted = numbers_.sharpness == Math::infinity() ? flat : wanted;
    }
    return if_kept(wanted == zero() ? zero() : value);
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real if_kept(Real value) const {
    return kept_ == zero() ? zero() : value;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real own_share() const {
    return recipe_.smooth ? loss_.unsmoothed : one();
  }

  // The functions below multiply by `factor` first, so that they overflow only if the result does.

  [[nodiscard]] SOFTLIGHT_INLINE Real even_share(Real factor) const {
    const Real count = whole_.elements.count;
    return count > zero() ? factor * loss_.smoothing * Math::reciprocal(count) : zero();
  }

  /// `factor` times z - max z.
  [[nodiscard]] SOFTLIGHT_INLINE Real depth(Real score, Real factor) const {
    const Real rate = factor * numbers_.sharpness;
    const Real fall = score - pivot_;
    return fall == -Math::infinity() ? Scales::depth(score, pivot_, rate) : times(fall, rate);
  }

  /// `factor` times the sum of class weight * target * (z - max z).
  [[nodiscard]] SOFTLIGHT_INLINE Real soft_depth(Real factor) const {
    return times(factor * Scales::undoing(numbers_.sharpness).cross, whole_.elements.cross);
  }

  /// `factor` times the sum of class weight * (z - max z).
  [[nodiscard]] SOFTLIGHT_INLINE Real even_depth(Real factor) const {
    return times(factor * Scales::undoing(numbers_.sharpness).gap, whole_.elements.gap);
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real log_probability(Real score, Real factor) const {
    const Real excluded = (whole_.live == zero() ? whole_.fill : zero()) - Math::infinity();
    return if_number(score, depth(score, factor) - factor * offset_, factor * excluded);
  }

  /// A cross-entropy's `value`. The result is right only if it is finite.
  [[nodiscard]] SOFTLIGHT_INLINE Real finite_loss(const Pick<Real>& pick) const {
    const Real loss = cross_entropy<false>(pick, one());
    return pick.counted == zero() ? zero() : loss;
  }

  /// Minus the sum of share * log-probability, from the sums of the shares and of their depths.
  /// Unless it is `careful`, only a finite result is right.
  template <bool careful>
  [[nodiscard]] SOFTLIGHT_INLINE Real cross_entropy(const Pick<Real>& pick, Real factor) const {
    const State<Real>& state = whole_.elements;
    // A NaN row gives NaN, even if its target has no weight.
    Real loss = careful || recipe_.soft ? if_number(offset_, zero(), offset_) : zero();
    if (recipe_.smooth) {
      const Real even = even_share(factor);
      loss += even == zero() ? zero() : even * state.mass * offset_ - even_depth(even);
    }
    const Real own = factor * own_share();
    if (recipe_.soft) {
      const Real more = own == zero() ? zero() : own * state.dot * offset_ - soft_depth(own);
      // Smoothing gives every class a share, so if its part is infinite, the whole loss is.
      loss = loss == Math::infinity() ? loss : loss + more;
    } else if (const Real share = own * pick.weight; !careful) {
      loss -= (pick.score - pivot_) * (share * numbers_.sharpness) - share * offset_;
    } else {
      // A share of 0 is skipped, except under Empty::nan, which follows PyTorch.
      loss -= share + numbers_.empty_fill == zero() ? zero() : log_probability(pick.score, share);
    }
    if (recipe_.z_loss) loss += factor * loss_.z_loss * logsumexp() * logsumexp();
    return loss;
  }

  Recipe recipe_;
  typename Plain::Whole whole_;
  Coefficients<Real> numbers_;
  LossNumbers<Real> loss_;
  Real kept_;
  Real pivot_;
  Real unit_;      // the probability of the largest score
  Real offset_{};  // from (s - pivot) * sharpness down to the log-probability
};

}  // namespace softlight::ops
