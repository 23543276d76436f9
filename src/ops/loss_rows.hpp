// What a loss does once for each row, in f64: forward, from the records of its shards to the
// results; backward, from the upstream gradients to the LossFactors of the pass over its elements.
//
// `Math` is as in ops/loss.hpp, for double. `Memory` moves single elements of any Stored type:
//   read(array, offset), read_integer(array, offset), write(array, offset, value)
#pragma once

#include "ops/loss.hpp"
#include "ops/loss_job.hpp"
#include "ops/temperature.hpp"

namespace softlight::ops {

/// What a row adds to the numerator and the denominator of a mean.
struct LossTerms {
  double loss = 0;
  double weight = 0;
};

template <class Math, class Memory>
class LossOfRow {
 public:
  SOFTLIGHT_INLINE LossOfRow(const LossRows& job, long long row) : job_(job), row_(row) {
    job.locate(row, offsets_);
    numbers_ = job.numbers;
    if (has(LossRows::temperature)) {
      numbers_ = at_temperature<Math>(numbers_, read(LossRows::temperature), false);
    }
    for (long long pick = 0; pick < job.picks.count; ++pick) {
      const long long given = class_of(pick);
      if (given == job.picks.ignore_index) continue;
      ignored_ = false;
      spoilt_ = spoilt_ || given < 0 || given >= job.class_count;
    }
    ignored_ = ignored_ && !job.recipe.soft;
    merge_shards();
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
        write(LossRows::value, is_ignored(pick) ? 0 : unless_spoilt(log_probability(pick)), pick);
      }
      return {};
    }
    LossTerms terms;
    if (!ignored_) terms = {unless_spoilt(cross_entropy()), job_.recipe.soft ? 1 : target_weight()};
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

    // A score's gradient is its probability times `pull`, less its own share of `pull`.
    const double soft = job_.recipe.soft ? by_loss * (1 - job_.smoothing) : 0;
    const double even = state_.count > 0 ? by_loss * job_.smoothing / state_.count : 0;
    double pull = soft * state_.dot + even * state_.mass;
    double pulled_depth = times(soft, state_.cross) + times(even, state_.gap);
    for (long long pick = 0; pick < job_.picks.count; ++pick) {
      const double score = score_of(pick);
      double share = 0;
      if (!is_ignored(pick) && !is_nan(score) && !spoilt_) {
        share = job_.is_cross_entropy ? by_loss * (1 - job_.smoothing) * target_weight()
                                      : -upstream(pick);
      }
      pull += share;
      pulled_depth += times(share, (score == -Math::infinity() ? 0 : score) - pivot_);
      store_factor(loss_factor_count + pick, share * numbers_.slope);
    }
    if (is_empty()) pull = 0;

    const double unit = whole_.ratio / whole_.total;  // the probability of the largest score
    const double of_sink = whole_.sink_weight / whole_.total;
    const double spread = by_entropy == 0 ? 0 : entropy();
    const double linear = unit * (pull + by_lse - by_entropy * (spread + of_sink - offset_));
    const double bend = -unit * by_entropy * numbers_.sharpness;
    double fate = is_empty() ? whole_.fill : 1;
    if (unread) fate = 0;
    const double slope = numbers_.slope;
    const double factors[loss_factor_count] = {
        pivot_, unless_spoilt(linear * slope), bend * slope, soft * slope, even * slope, fate};
    SOFTLIGHT_UNROLL
    for (int index = 0; index < loss_factor_count; ++index) store_factor(index, factors[index]);

    const double of_elements = whole_.live * whole_.ratio / whole_.total;  // 1 - of_sink
    const double to_sink = of_sink * (pull + by_entropy * (of_elements - spread));
    double by_sink = to_sink + of_sink * by_lse;
    if (whole_.total == 0) by_sink = whole_.fill;
    // The sum of dz * s, taken apart at the pivot. A shift of the row and its sink changes only
    // lse.
    const double moments = linear * state_.moment + times(bend, state_.cross) - pulled_depth;
    const double by_temperature =
        -(moments + pivot_ * (by_lse * of_elements - to_sink)) * slope * slope;
    store_term(job_.sink_terms, unread ? 0 : by_sink);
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

  SOFTLIGHT_INLINE double log_probability(long long pick) const {
    const double score = score_of(pick);
    if (is_nan(score)) return (is_empty() ? whole_.fill : 0) - Math::infinity();
    return (score - pivot_) * numbers_.sharpness - offset_;
  }

  SOFTLIGHT_INLINE double entropy() const {
    if (is_empty()) return whole_.fill;
    const double unit = whole_.ratio / whole_.total;
    return unit * (whole_.live * offset_ - state_.moment * numbers_.sharpness);
  }

  SOFTLIGHT_INLINE double cross_entropy() const {
    // Minus the sum of share * log-probability, from the sums of the shares and of their depths.
    const auto expected = [&](double mass, double gap) SOFTLIGHT_LAMBDA {
      return mass * offset_ - gap * numbers_.sharpness;
    };
    double loss = job_.smoothing == 0 || state_.count == 0
                      ? 0
                      : job_.smoothing / state_.count * expected(state_.mass, state_.gap);
    if (job_.recipe.soft) {
      // Smoothing gives each class a share, so an infinity in its part stands for the whole.
      const bool settled = loss == Math::infinity();
      if (!settled) loss += times(1 - job_.smoothing, expected(state_.dot, state_.cross));
    } else {
      const double share = (1 - job_.smoothing) * target_weight();
      const bool like_pytorch = is_nan(numbers_.empty_fill);
      if (share != 0 || like_pytorch) loss -= share * log_probability(0);
    }
    const double lse = job_.z_loss == 0 ? 0 : Plain::logsumexp(whole_);
    // The last term keeps the NaN of a row whose target has no weight.
    return loss + job_.z_loss * lse * lse + (is_nan(offset_) ? offset_ : 0);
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
    Memory::write(job_.factors, row_ * (loss_factor_count + job_.picks.count) + place, factor);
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
template <class Memory>
SOFTLIGHT_INLINE void store_total(const LossRows& job, LossTerms sums) {
  if (job.denominator.data != nullptr) Memory::write(job.denominator, 0, sums.weight);
  if (job.total == LossRows::Total::none) return;
  double total = sums.loss;
  if (job.total == LossRows::Total::mean) {
    // The product keeps a NaN from rows that have no weight.
    total = sums.weight == 0 ? job.numbers.empty_fill + sums.loss * 0 : sums.loss / sums.weight;
  }
  Memory::write(job.arrays[LossRows::value], 0, total);
}

}  // namespace softlight::ops
