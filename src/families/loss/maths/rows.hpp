// The per-row step, in f64, for the losses that do not end their rows in the pass; see
// LossRecord::ends_rows. Forward, it goes from the records of a row's shards to its results;
// backward, from the upstream gradients to the factors of the pass over its elements.
//
// `Math` is as in core/maths/loss.hpp, for double. `Memory` moves single elements of any Stored
// type:
//   read(array, offset), read_integer(array, offset), write(array, offset, value)
// A `Team` of `size` members shares out a row's picks:
//   member()     from 0 on
//   sum(triple)  over the members, of a struct of three numbers that has `+`
#pragma once

#include "core/maths/row_loss.hpp"
#include "core/maths/temperature.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight::ops {

template <class Math, class Memory, class Team>
class LossOfRow {
 public:
  /// The picks before `first_pick` are left to a subclass.
  SOFTLIGHT_INLINE LossOfRow(const LossRows& job, long long row, long long first_pick = 0)
      : job_(job), row_(row), first_pick_(first_pick), numbers_(job.numbers) {
    job.locate(row, offsets_);
    if (has(LossRows::temperature)) {
      numbers_ = at_temperature<Math>(numbers_, read(LossRows::temperature), job.recipe.greedy);
    }
    kept_ = !has(LossRows::row_mask) ||
            Memory::read_integer(job.arrays[LossRows::row_mask], offsets_[LossRows::row_mask]) != 0;
    bool is_counted = job.recipe.soft && kept_;
    bool is_spoilt = false;
    for_own_picks([&](long long pick) SOFTLIGHT_LAMBDA {
      const long long given = class_of(pick);
      const bool counts = given != job.picks.ignore_index;
      is_counted |= counts;
      is_spoilt |= counts && !is_in_range(given);
    });
    const Census census = Team::sum(Census{is_counted ? 1.0 : 0.0, is_spoilt ? 1.0 : 0.0});
    counted_ = census.counted > 0 ? 1 : 0;
    spoilt_ = census.spoilt > 0;
    merge_shards();
  }

  SOFTLIGHT_INLINE LossTerms<double> forward() const {
    const Loss loss = row_loss();
    store_state();
    if (leads() && has(LossRows::lse)) write(LossRows::lse, loss.logsumexp());
    if (leads() && has(LossRows::entropy)) write(LossRows::entropy, loss.entropy());
    if (job_.total.kind != LossTotal::Kind::none) {
      return loss.terms(only_pick(), [](bool holds) SOFTLIGHT_LAMBDA { return holds; });
    }
    if (job_.recipe.cross_entropy) {
      write(LossRows::value, loss.value(only_pick()));
      return {};
    }
    for_own_picks([&](long long pick) SOFTLIGHT_LAMBDA {
      write(LossRows::value, loss.picked_log_probability(pick_at(pick)), pick);
    });
    return {};
  }

  /// `pulls` are those of the picks that are left to a subclass. Gives the gradient at a peak.
  SOFTLIGHT_INLINE double backward(Pulls<double> pulls = {}) const {
    const Loss loss = row_loss();
    for_own_picks([&](long long index) SOFTLIGHT_LAMBDA {
      const Pick<double> pick = pick_at(index);
      pulls = pulls + loss.pulls_of(pick, loss.share_of(pick, upstream(index)));
    });
    const Upstream<double> by{job_.recipe.cross_entropy && counted_ != 0 ? upstream(0) : 0,
                              has(LossRows::entropy) ? read(LossRows::entropy) : 0,
                              has(LossRows::lse) ? read(LossRows::lse) : 0};
    const LossGradients<double> row = loss.gradients(by, Team::sum(pulls), counted_);
    for_own_picks([&](long long index) SOFTLIGHT_LAMBDA {
      const Pick<double> pick = pick_at(index);
      const auto [kept, added] = loss.factor_of(row, pick, loss.share_of(pick, upstream(index)));
      store_factor(pick_factor_place(index), kept);
      store_factor(pick_factor_place(index) + 1, added);
    });
    if (!leads()) return row.at_peak;
    const auto& [pivot, linear, extra, soft, even, fate] = row.factors;
    const double factors[loss_factor_count] = {pivot, linear, extra, soft, even, fate};
    SOFTLIGHT_UNROLL
    for (int index = 0; index < loss_factor_count; ++index) store_factor(index, factors[index]);
    store_term(job_.sink_terms, row.sink);
    store_term(job_.temperature_terms, row.temperature);
    return row.at_peak;
  }

 protected:
  using Loss = RowLoss<Math>;
  using Plain = typename Loss::Plain;
  /// Fields that a call does not use stay 0, which no merge changes.
  template <bool entropy>
  using Merging = LossRow<Math, Recipe{.formula = Formula::loss,
                                       .weighs_scores = true,
                                       .soft = !entropy,
                                       .smooth = !entropy,
                                       .entropy = entropy}>;
  static constexpr Recipe every_field{
      .formula = Formula::loss, .weighs_scores = true, .soft = true, .smooth = true};

  /// Counts the members with a pick that counts, and those with a class that is out of range.
  struct Census {
    double counted;
    double spoilt;
    double unused = 0;

    SOFTLIGHT_INLINE Census operator+(const Census& other) const {
      return {counted + other.counted, spoilt + other.spoilt};
    }
  };

  static SOFTLIGHT_INLINE bool is_nan(double value) { return value != value; }
  static SOFTLIGHT_INLINE bool leads() { return Team::member() == 0; }

  template <class Visit>
  SOFTLIGHT_INLINE void for_own_picks(const Visit& visit) const {
    const long long first = first_pick_ + Team::member();
    for (long long pick = first; pick < job_.picks.count; pick += Team::size) visit(pick);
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
    return Memory::read({job_.partials.data},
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

  SOFTLIGHT_INLINE typename Plain::Whole whole() const {
    State<double> state = state_;
    if (spoilt_) state.sum = Math::nan();
    const double sink = has(LossRows::sink) ? read(LossRows::sink) : job_.shared_sink;
    return sink == -Math::infinity() ? Plain::settle(state, numbers_)
                                     : Plain::settle(state, sink, numbers_);
  }

  SOFTLIGHT_INLINE Loss row_loss() const {
    return {job_.recipe, whole(), numbers_, job_.loss, kept_ ? 1.0 : 0.0};
  }

  SOFTLIGHT_INLINE void store_state() const {
    if (job_.state.data == nullptr) return;
    const long long first = row_ * job_.record_size;
    State<double> state = state_;
    visit_fields([&](Field field, int place) SOFTLIGHT_LAMBDA {
      if (leads()) Memory::write(job_.state, first + place, state[field]);
    });
    for_own_picks([&](long long pick) SOFTLIGHT_LAMBDA {
      Memory::write(job_.state, first + job_.record_size - job_.picks.count + pick, score_of(pick));
    });
  }

  /// NaN if the class is included in no shard.
  SOFTLIGHT_INLINE double score_of(long long pick) const {
    const long long place = job_.record_size - job_.picks.count + pick;
    double score = recorded(0, place);
    for (long long shard = 1; is_nan(score) && shard < job_.records.shards; ++shard) {
      score = recorded(shard, place);
    }
    return score;
  }

  SOFTLIGHT_INLINE Pick<double> pick_at(long long pick) const {
    const long long given = class_of(pick);
    const bool is_weighted = job_.class_weight.data != nullptr && is_in_range(given);
    return {spoilt_ ? 0 : score_of(pick),
            is_weighted ? Memory::read(job_.class_weight, given * job_.class_weight.stride) : 1,
            given == job_.picks.ignore_index ? 0.0 : 1.0};
  }

  /// The one pick of a cross-entropy.
  SOFTLIGHT_INLINE Pick<double> only_pick() const {
    return job_.recipe.soft ? Pick<double>{Math::nan(), 1, counted_} : pick_at(0);
  }

  SOFTLIGHT_INLINE double upstream(long long pick) const {
    const double given = has(LossRows::value) ? read(LossRows::value, pick) : 0;
    if (job_.total.kind != LossTotal::Kind::mean) return given;
    return Loss::of_mean(given, Memory::read(job_.total.factor, 0));
  }

  SOFTLIGHT_INLINE void store_factor(long long place, double factor) const {
    Memory::write(job_.factors, row_ * pick_factor_place(job_.picks.count) + place, factor);
  }

  SOFTLIGHT_INLINE void store_term(const RowArray& terms, double term) const {
    if (terms.data != nullptr) Memory::write(terms, row_, term);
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
    if (!kept_) return job_.picks.ignore_index;
    return Memory::read_integer(job_.arrays[LossRows::classes], offset(LossRows::classes, pick));
  }
  SOFTLIGHT_INLINE bool is_in_range(long long given) const {
    using Unsigned = unsigned long long;
    return static_cast<Unsigned>(given) < static_cast<Unsigned>(job_.class_count);
  }

  const LossRows& job_;
  long long row_;
  long long first_pick_;
  long long offsets_[LossRows::array_count];
  Coefficients<double> numbers_;
  bool kept_;       // by `row_mask`
  double counted_;  // 0 if every pick is ignored, and else 1
  bool spoilt_;     // a class is out of range
  State<double> state_ = Plain::start();
};

}  // namespace softlight::ops
