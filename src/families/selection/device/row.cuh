// What every selection kernel starts from: one thread's share of a row's scores, and the row's
// rule.
#pragma once

#include "cuda/device/multipass.cuh"
#include "families/selection/device/arguments.hpp"

namespace softlight::cuda {

template <Plan plan>
class SelectionRow {
 public:
  using Given = SelectionArguments<ArgumentsOf<plan>>;

 protected:
  using Real = RealOf<plan>;
  using Integer = IntegerOf<plan>;
  using Passes = RowPasses<plan>;
  using Raw = typename Passes::Raw;
  using Scores = typename Passes::Scores;
  using Normaliser = selection::Normaliser<Math<Real>>;
  static constexpr int vector = plan.vector;

  SOFTLIGHT_INLINE explicit SelectionRow(const Given& given)
      : given_(given), seat_(given.rows), passes_(given.rows, seat_), rule_(load_rule()) {}

  static SOFTLIGHT_INLINE Real infinity() { return Math<Real>::infinity(); }
  [[nodiscard]] SOFTLIGHT_INLINE const Rows<plan>& rows() const { return passes_.rows(); }
  [[nodiscard]] SOFTLIGHT_INLINE const selection::Settings& settings() const {
    return given_.settings;
  }
  [[nodiscard]] SOFTLIGHT_INLINE Integer position(int offset) const {
    return static_cast<Integer>(passes_.first()) + offset;
  }

  [[nodiscard]] SOFTLIGHT_INLINE const selection::Numbers<Real>& numbers() const {
    if constexpr (sizeof(Real) == 4) {
      return given_.narrow;
    } else {
      return given_.wide;
    }
  }

  /// The scores of any pack. Excluded elements are -inf.
  [[nodiscard]] SOFTLIGHT_INLINE Scores scores_of(const Raw& raw, int offset) const {
    Scores scores{};
    if (raw.in_range != 0) {
      scores = Passes::template scores<plan, ops::source>(
          raw, {rows().numbers(0).gain, rows().extras().softcap});
      if constexpr (!plan.has(selection::mask_bits)) return scores;
      scores.included &= allowed(offset, raw.in_range);
    }
    scores.for_each_excluded([&](int index)
                                 SOFTLIGHT_LAMBDA { scores.at[index].value = -infinity(); });
    return scores;
  }

  /// Calls `visit(scores, offset)` for the packs that `RowPasses::for_each` does.
  template <bool writes = false, class Visit>
  SOFTLIGHT_INLINE void for_each(const Visit& visit) const {
    passes_.template for_each<writes>([&](const Raw& raw, int offset) SOFTLIGHT_LAMBDA {
      visit(scores_of(raw, offset), offset);
    });
  }

  /// The normaliser of the scores that `pass(add)` hands to `add(pack)`. Their largest is `max`.
  template <class Pass>
  SOFTLIGHT_INLINE Normaliser normaliser_of(Real max, Real sharpness, const Pass& pass) {
    struct Sums {
      Real others;
      Real ties;
    };
    RunningSum<plan> others;
    Integer ties = 0;
    pass([&](const Scores& scores) SOFTLIGHT_LAMBDA {
      Real weights[vector];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        const Real score = scores.at[index].value;
        weights[index] = score == max ? 0 : Math<Real>::exp(score - max, sharpness);
        if (score == max) ++ties;
      }
      others.add(weights);
    });
    const Sums sums = team_.all(
        Sums{others.value(), static_cast<Real>(ties)},
        [](Sums a, Sums b) SOFTLIGHT_LAMBDA { return Sums{a.others + b.others, a.ties + b.ties}; });
    return {max, sharpness, sums.others + (sums.ties - 1)};
  }

  SOFTLIGHT_INLINE Normaliser whole_normaliser(Real max) {
    return normaliser_of(max, rule_.sharpness, [&](const auto& add) SOFTLIGHT_LAMBDA {
      for_each([&](const Scores& scores, int /*offset*/) SOFTLIGHT_LAMBDA { add(scores); });
    });
  }

  SOFTLIGHT_INLINE void store_index(Index value, Index place = 0) const {
    constexpr int size = size_of(plan.type[selection::indices]);
    Words<size> words;
    ptx::copy_bytes<size>(&words, &value);
    if (rows().exists())
      ptx::store(
          rows().template start<selection::indices>() + place * settings().index_stride * size,
          words);
  }

  /// See selection::RecordField.
  SOFTLIGHT_INLINE void record([[maybe_unused]] selection::RecordField field,
                               [[maybe_unused]] double value) const {
    if constexpr (plan.has(ops::record)) {
      if (rows().exists()) store_one<Type::f64>(rows().template start<ops::record>(), field, value);
    }
  }

  /// The lse, and all of the record but its `last_field`.
  SOFTLIGHT_INLINE void store_row_results(const Normaliser& own, const Normaliser& whole,
                                          Real lowest) const {
    if constexpr (plan.has(ops::lse))
      rows().template store_row_value<ops::lse>(0, whole.logsumexp());
    record(selection::max_field, own.max);
    record(selection::unit_field, own.unit());
    record(selection::whole_unit_field, whole.unit());
    record(selection::lowest_field, lowest);
  }

  const Given& given_;
  Exchange<plan> team_;
  Seat<plan> seat_;
  Passes passes_;
  selection::Rule<Real> rule_;

 private:
  [[nodiscard]] SOFTLIGHT_INLINE selection::Rule<Real> load_rule() const {
    selection::Numbers<Real> numbers = this->numbers();
    numbers.temperature =
        rows().template row_value<selection::row_temperature>(0, numbers.temperature);
    numbers.min_p = rows().template row_value<selection::row_min_p>(0, numbers.min_p);
    return selection::make_rule<Math<Real>>(
        numbers, rows().template row_value<selection::row_top_k>(0, settings().top_k),
        rows().template row_value<selection::row_top_p>(0, settings().top_p), given_.rows.width,
        settings().may_be_greedy);
  }

  /// The bits of the mask for a pack, which may lie in two words. A word with none `in_range` may
  /// not exist.
  [[nodiscard]] SOFTLIGHT_INLINE unsigned allowed(int offset, unsigned in_range) const {
    const Integer first = position(offset);
    const unsigned shift = static_cast<unsigned>(first) % 32;
    const unsigned long long wanted = static_cast<unsigned long long>(in_range) << shift;
    const auto word = [&](int next) SOFTLIGHT_LAMBDA {
      const Index place = (Index{first >> 5} + next) * settings().bits_stride;
      const bool exists = static_cast<unsigned>(wanted >> (32 * next)) != 0;
      return ptx::load<4>(rows().template start<selection::mask_bits>() + 4 * place, exists)
          .word[0];
    };
    const unsigned long long high = plan.ragged ? word(1) : 0;
    return static_cast<unsigned>((high << 32 | word(0)) >> shift);
  }
};

}  // namespace softlight::cuda
