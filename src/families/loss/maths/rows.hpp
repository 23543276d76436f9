// What a loss does once for each row, in f64: forward, from the records of its shards to the
// results; backward, from the upstream gradients to the LossFactors of the pass over its elements.
//
// `Math` is as in core/maths/loss.hpp, for double. `Memory` moves single elements of any Stored
// type:
//   read(array, offset), read_integer(array, offset), write(array, offset, value)
#pragma once

#include "core/maths/loss.hpp"
#include "core/maths/temperature.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight::ops {

/// What a row adds to the numerator and the denominator of a mean.
struct LossTerms {
  static constexpr int count = 3;
  static constexpr double shrinkage = 0x1p-64;

  double loss = 0;
  double weight = 0;
  double shrunk_loss = 0;  // times `shrinkage`, for a mean whose numerator overflows

  SOFTLIGHT_INLINE LossTerms operator+(const LossTerms& other) const {
    return {loss + other.loss, weight + other.weight, shrunk_loss + other.shrunk_loss};
  }
};

template <class Math>
SOFTLIGHT_INLINE bool is_infinite(double value) {
  return value == Math::infinity() || value == -Math::infinity();
}

template <class Math, class Memory>
class LossOfRow {
 public:
  SOFTLIGHT_INLINE LossOfRow(const LossRows& job, long long row) : job_(job), row_(row) {
    job.locate(row, offsets_);
    numbers_ = job.numbers;
    if (has(LossRows::temperature)) {
      numbers_ = at_temperature<Math>(numbers_, read(LossRows::temperature), job.recipe.greedy);
    }
    for (long long pick = 0; pick < job.picks.count; ++pick) {
      const long long given = class_of(pick);
      if (given == job.picks.ignore_index) continue;
      ignored_ = false;
      spoilt_ = spoilt_ || given < 0 || given >= job.class_count;
    }
    ignored_ = ignored_ && !job.recipe.soft;
    merge_shards();
    if (is_greedy()) state_.moment = state_.cross = 0;  // The pass took 0 times infinity for them.
    const double sink = has(LossRows::sink) ? read(LossRows::sink) : job.shared_sink;
    whole_ = sink == -Math::infinity() ? Plain::settle(state_, numbers_)
                                       : Plain::settle(state_, sink, numbers_);
    pivot_ = Plain::pivot(state_.max);
    if (job.backward && !job.recipe.entropy) return;  // A logarithm is most of a row's cost.
    offset_ = whole_.total > 0 ? whole_.shift + Math::log1p(whole_.rest) : Math::nan();
    if (is_empty()) offset_ = whole_.fill;
  }

  SOFTLIGHT_INLINE LossTerms forward() const {
    store_state();
    if (has(LossRows::lse)) write(LossRows::lse, unless_spoilt(Plain::logsumexp(whole_)));
    if (has(LossRows::entropy)) write(LossRows::entropy, unless_spoilt(entropy()));
    if (!job_.is_cross_entropy) {
      for (long long pick = 0; pick < job_.picks.count; ++pick) {
        write(LossRows::value, is_ignored(pick) ? 0 : unless_spoilt(log_probability(pick, 1)),
              pick);
      }
      return {};
    }
    LossTerms terms;
    if (!ignored_) {
      const double loss = unless_spoilt(cross_entropy(1));
      terms = {loss, job_.recipe.soft ? 1 : target_weight(), loss * LossTerms::shrinkage};
      if (is_infinite<Math>(loss)) terms.shrunk_loss = cross_entropy(LossTerms::shrinkage);
    }
    if (job_.total == LossRows::Total::none) write(LossRows::value, terms.loss);
    return terms;
  }

  SOFTLIGHT_INLINE void backward() const {
    const double by_entropy = has(LossRows::entropy) ? read(LossRows::entropy) : 0;
    double by_lse = has(LossRows::lse) ? read(LossRows::lse) : 0;
    const bool unread = ignored_ && by_entropy == 0 && by_lse == 0 && !is_nan(numbers_.empty_fill);
    const double by_loss = job_.is_cross_entropy && !ignored_ ? upstream_of_loss() : 0;
    if (job_.z_loss != 0 && by_loss != 0 && whole_.total != 0) {
      by_lse += by_loss * 2 * job_.z_loss * Plain::logsumexp(whole_);
    }

    // A score's gradient is its probability times `pull`, less its own share of `pull`. At a peak,
    // which has over half of the probability, those two nearly cancel. So its share is kept apart,
    // and multiplied by the probability of everything else.
    const double unit = whole_.ratio / whole_.total;  // the probability of the largest score
    const bool has_peak = unit > 0.5 && !spoilt_;
    const double soft = job_.recipe.soft ? by_loss * (1 - job_.smoothing) : 0;
    const double even = state_.count > 0 ? by_loss * job_.smoothing / state_.count : 0;
    double peak_pull = has_peak ? soft * state_.dot : 0;
    double other_pull = (has_peak ? 0 : soft * state_.dot) + even * state_.mass;
    double pulled_depth = soft_depth(soft) + even_depth(even);
    for (long long pick = 0; pick < job_.picks.count; ++pick) {
      const double score = score_of(pick);
      const double share = share_of(pick, by_loss);
      (has_peak && score == pivot_ ? peak_pull : other_pull) += share;
      if (share != 0) pulled_depth += depth(score == -Math::infinity() ? 0 : score, share);
    }
    if (is_empty()) other_pull = 0;

    const double of_sink = whole_.sink_weight / whole_.total;
    const double spread = by_entropy == 0 ? 0 : entropy();
    const double bend = -unit * by_entropy;
    const double from_others =
        unit * (other_pull + by_lse) + times(bend, spread + of_sink - offset_);
    const double linear = from_others + unit * peak_pull;
    const double at_peak = from_others - (has_peak ? peak_pull * (whole_.rest * unit) : 0);
    const bool is_flat = is_greedy() && whole_.total > 0 && !spoilt_;
    double fate = is_empty() ? whole_.fill : 1;
    if (unread || is_flat) fate = 0;

    // Soft targets name no class, so the pass itself takes the peak's share from their sum.
    const double slope = numbers_.slope;
    const double factors[loss_factor_count] = {
        pivot_,
        unless_spoilt((job_.recipe.soft ? at_peak : linear) * slope),
        job_.recipe.soft && has_peak ? state_.dot : bend * slope,
        soft * slope,
        even * slope,
        fate};
    SOFTLIGHT_UNROLL
    for (int index = 0; index < loss_factor_count; ++index) store_factor(index, factors[index]);
    for (long long pick = 0; pick < job_.picks.count; ++pick) {
      const bool replaces = has_peak && !is_ignored(pick) && score_of(pick) == pivot_;
      const double added = replaces ? at_peak - even * target_weight() : -share_of(pick, by_loss);
      store_factor(pick_factor_place(pick), replaces ? 0 : 1);
      store_factor(pick_factor_place(pick) + 1, added * slope);
    }

    const double of_elements = whole_.live * whole_.ratio / whole_.total;  // 1 - of_sink
    const double to_sink = of_sink * (peak_pull + other_pull + by_entropy * (of_elements - spread));
    double by_sink = to_sink + of_sink * by_lse;
    if (whole_.total == 0) by_sink = whole_.fill;
    // The sum of dz * z, taken apart at the pivot. A shift of the row and its sink changes only
    // lse.
    const double moments = linear * state_.moment + times(bend, state_.cross) - pulled_depth;
    const double by_temperature =
        -(moments + pivot_ * (by_lse * of_elements - to_sink) * slope) * slope;
    store_term(job_.sink_terms, unread || is_flat ? 0 : by_sink);
    store_term(job_.temperature_terms, fate == 1 ? by_temperature : fate);
  }

 private:
  /// Fields that a call does not use stay 0, which no merge changes.
  template <bool entropy>
  using Merging = LossRow<Math, Recipe{.formula = Formula::loss,
                                       .weighs_scores = true,
                                       .soft = !entropy,
                                       .smooth = !entropy,
                                       .entropy = entropy}>;
  using Plain = typename Merging<true>::Plain;
  static constexpr Recipe every_field{
      .formula = Formula::loss, .weighs_scores = true, .soft = true, .smooth = true};

  static SOFTLIGHT_INLINE bool is_nan(double value) { return value != value; }
  static SOFTLIGHT_INLINE double times(double factor, double value) {
    return factor == 0 ? 0 : factor * value;
  }

  /// Calls `visit(field, place)` for the fields of this call's records.
  template <class Visit>
  SOFTLIGHT_INLINE void visit_fields(const Visit& visit) const {
    int place = 0;
    for_each_field<every_field>([&](Field field, int /*place*/) SOFTLIGHT_LAMBDA {
      if ((job_.fields >> static_cast<int>(field) & 1U) != 0) visit(field, place++);
    });
  }

  SOFTLIGHT_INLINE double recorded(long long shard, long long place) const {
    return Memory::read(job_.partials,
                        shard * job_.records.shard_stride + row_ * job_.record_size + place);
  }

  SOFTLIGHT_INLINE void merge_shards() {
    for (long long shard = 0; shard < job_.records.shards; ++shard) {
      State<double> part = Plain::start();
      visit_fields([&](Field field, int place)
                       SOFTLIGHT_LAMBDA { part[field] = recorded(shard, place); });
      if (shard == 0) {
        state_ = part;
      } else if (job_.recipe.entropy) {
        state_ = Merging<true>::merge(state_, part, numbers_);
      } else {
        state_ = Merging<false>::merge(state_, part, numbers_);
      }
    }
  }

  SOFTLIGHT_INLINE void store_state() const {
    if (job_.state.data == nullptr) return;
    const long long first = row_ * job_.record_size;
    State<double> state = state_;
    visit_fields([&](Field field, int place)
                     SOFTLIGHT_LAMBDA { Memory::write(job_.state, first + place, state[field]); });
    for (long long pick = 0; pick < job_.picks.count; ++pick) {
      Memory::write(job_.state, first + job_.record_size - job_.picks.count + pick, score_of(pick));
    }
  }

  /// NaN if the class is included in no shard.
  SOFTLIGHT_INLINE double score_of(long long pick) const {
    double score = Math::nan();
    for (long long shard = 0; shard < job_.records.shards && is_nan(score); ++shard) {
      score = recorded(shard, job_.record_size - job_.picks.count + pick);
    }
    return score;
  }

  // The next five take their factor in first, so that only a result that is too large overflows.

  /// `factor` times z - max z.
  SOFTLIGHT_INLINE double depth(double score, double factor) const {
    const double rate = factor * numbers_.sharpness;
    if (is_infinite<Math>(score - pivot_)) return DepthScales<Math>::depth(score, pivot_, rate);
    return times(score - pivot_, rate);
  }

  /// `factor` times the sum of class weight * target * (z - max z).
  SOFTLIGHT_INLINE double soft_depth(double factor) const {
    if (factor == 0) return 0;
    return state_.cross *
           (factor * (numbers_.sharpness / DepthScales<Math>(numbers_.sharpness).cross));
  }

  /// `factor` times the sum of class weight * (z - max z).
  SOFTLIGHT_INLINE double even_depth(double factor) const {
    if (factor == 0) return 0;
    return state_.gap * (factor * (numbers_.sharpness / DepthScales<Math>(numbers_.sharpness).gap));
  }

  SOFTLIGHT_INLINE double log_probability(long long pick, double factor) const {
    const double score = score_of(pick);
    if (is_nan(score)) return factor * ((is_empty() ? whole_.fill : 0) - Math::infinity());
    return depth(score, factor) - factor * offset_;
  }

  SOFTLIGHT_INLINE double cross_entropy(double factor) const {
    // Minus the sum of share * log-probability, from the sums of the shares and of their depths.
    const double even = state_.count > 0 ? factor * job_.smoothing / state_.count : 0;
    const double own = factor * (1 - job_.smoothing);
    double loss = even == 0 ? 0 : even * state_.mass * offset_ - even_depth(even);
    if (job_.recipe.soft) {
      // Smoothing gives each class a share, so an infinity in its part stands for the whole.
      const bool settled = loss == Math::infinity();
      if (!settled && own != 0) loss += own * state_.dot * offset_ - soft_depth(own);
    } else {
      const double share = own * target_weight();
      const bool like_pytorch = is_nan(numbers_.empty_fill);
      if (share != 0 || like_pytorch) loss -= log_probability(0, share);
    }
    const double lse = job_.z_loss == 0 ? 0 : Plain::logsumexp(whole_);
    // The last term keeps the NaN of a row whose target has no weight.
    return loss + factor * job_.z_loss * lse * lse + (is_nan(offset_) ? offset_ : 0);
  }

  SOFTLIGHT_INLINE double entropy() const {
    if (is_empty()) return whole_.fill;
    return times(whole_.ratio / whole_.total, whole_.live * offset_ - state_.moment);
  }

  /// The upstream gradient of minus a pick's log-probability.
  SOFTLIGHT_INLINE double share_of(long long pick, double by_loss) const {
    if (is_ignored(pick) || is_nan(score_of(pick)) || spoilt_) return 0;
    return job_.is_cross_entropy ? by_loss * (1 - job_.smoothing) * target_weight()
                                 : -upstream(pick);
  }

  SOFTLIGHT_INLINE double target_weight() const {
    if (job_.class_weight.data == nullptr || spoilt_) return 1;
    return Memory::read(job_.class_weight, class_of(0) * job_.class_weight.stride);
  }

  SOFTLIGHT_INLINE double upstream(long long pick) const {
    return has(LossRows::value) ? read(LossRows::value, pick) : 0;
  }

  SOFTLIGHT_INLINE double upstream_of_loss() const {
    if (job_.total != LossRows::Total::mean) return upstream(0);
    const double denominator = Memory::read(job_.denominator, 0);
    return denominator == 0 ? numbers_.empty_fill : upstream(0) / denominator;
  }

  SOFTLIGHT_INLINE void store_factor(long long place, double factor) const {
    Memory::write(job_.factors, row_ * pick_factor_place(job_.picks.count) + place, factor);
  }

  SOFTLIGHT_INLINE void store_term(const RowArray& terms, double term) const {
    if (terms.data != nullptr) Memory::write(terms, row_, unless_spoilt(term));
  }

  SOFTLIGHT_INLINE bool has(LossRows::Array array) const {
    return job_.arrays[array].data != nullptr;
  }
  SOFTLIGHT_INLINE long long offset(LossRows::Array array, long long pick) const {
    return offsets_[array] + pick * job_.arrays[array].stride;
  }
  SOFTLIGHT_INLINE double read(LossRows::Array array, long long pick = 0) const {
    return Memory::read(job_.arrays[array], offset(array, pick));
  }
  SOFTLIGHT_INLINE void write(LossRows::Array array, double value, long long pick = 0) const {
    Memory::write(job_.arrays[array], offset(array, pick), value);
  }
  SOFTLIGHT_INLINE long long class_of(long long pick) const {
    return Memory::read_integer(job_.arrays[LossRows::classes], offset(LossRows::classes, pick));
  }
  SOFTLIGHT_INLINE bool is_ignored(long long pick) const {
    return class_of(pick) == job_.picks.ignore_index;
  }
  SOFTLIGHT_INLINE bool is_greedy() const { return numbers_.sharpness == Math::infinity(); }
  SOFTLIGHT_INLINE bool is_empty() const { return whole_.live == 0 && !spoilt_; }
  SOFTLIGHT_INLINE double unless_spoilt(double value) const {
    return spoilt_ ? Math::nan() : value;
  }

  const LossRows& job_;
  long long row_;
  long long offsets_[LossRows::array_count];
  Coefficients<double> numbers_;
  bool ignored_ = true;  // every pick is
  bool spoilt_ = false;  // a class is out of range
  State<double> state_ = Plain::start();
  typename Plain::Whole whole_;
  double pivot_;
  double offset_ = 0;  // from (s - pivot) * sharpness down to the log-probability
};

/// Ends a forward call, with the sums over all rows.
template <class Math, class Memory>
SOFTLIGHT_INLINE void store_total(const LossRows& job, LossTerms sums) {
  if (job.denominator.data != nullptr) Memory::write(job.denominator, 0, sums.weight);
  if (job.total == LossRows::Total::none) return;
  const bool overflows = is_infinite<Math>(sums.loss);
  double total = overflows ? sums.shrunk_loss : sums.loss;
  if (job.total == LossRows::Total::mean) {
    // The product keeps a NaN from rows that have no weight.
    total = sums.weight == 0 ? job.numbers.empty_fill + total * 0 : total / sums.weight;
  }
  if (overflows) total /= LossTerms::shrinkage;
  Memory::write(job.arrays[LossRows::value], 0, total);
}

}  // namespace softlight::ops
