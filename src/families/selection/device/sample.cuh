// The kernels of `sample` and `truncated_softmax`.
#pragma once

#include "families/selection/device/cut.cuh"

namespace softlight::cuda {

/// The plan for rereading the logits as they are stored, with no options.
constexpr Plan bare(Plan plan) {
  plan.type[ops::bias] = plan.type[ops::second_bias] = plan.type[ops::mask] =
      plan.type[ops::lengths] = Type::absent;
  plan.scaled = plan.capped = false;
  plan.parked = 0;
  plan.packs = 2;
  return plan;
}

template <Plan plan, SelectionWork work>
class SampleKernel : public CutRow<plan, work> {
 public:
  static SOFTLIGHT_INLINE void run(const SelectionArguments<ArgumentsOf<plan>>& given) {
    SampleKernel(given).draw();
  }

 private:
  using Base = CutRow<plan, work>;
  using Base::given_, Base::infinity, Base::max_, Base::rows, Base::settings, Base::team_;
  using Real = typename Base::Real;
  using Scores = typename Base::Scores;
  using Cut = typename Base::Cut;
  using Tally = typename Base::Tally;
  using Normaliser = typename Base::Normaliser;

  SOFTLIGHT_INLINE explicit SampleKernel(const typename Base::Given& given) : Base(given) {}

  [[nodiscard]] SOFTLIGHT_INLINE Mass uniform() const {
    const selection::Settings& given = settings();
    const char* own = rows().template start<selection::seeds>();
    constexpr bool has_own = plan.type[selection::seeds] == Type::i64;
    const char* stored = has_own ? own : given.seed_on_device;
    const bool is_stored = has_own || stored != nullptr;
    const Mass seed = load_one<Type::i64>(stored, 0, is_stored) + given.seed;
    const Mass offset = load_one<Type::i64>(stored, given.seed_stride, is_stored) + given.offset;
    return selection::uniform(seed, has_own ? 0 : reinterpret_cast<Mass>(own) + given.first_row,
                              offset);
  }

  SOFTLIGHT_INLINE void draw() {
    const Mass share = uniform();
    this->find_max();
    if (!(ptx::abs(max_) < infinity())) {
      if (this->seat_.leads()) store(-1, Math<Real>::nan());
      return;
    }
    Cut cut = this->with_min_p(this->find_cut());
    const Prefix<Tally> tallies = team_.prefix(tally_of_thread(cut));
    const Mass tie = this->mass_of(cut.score);
    const auto kept = [&](const Tally& own)
                          SOFTLIGHT_LAMBDA { return own.mass + tie * lesser(own.ties, cut.ties); };
    const Mass total = kept(tallies.total);
    const Mass target = ptx::multiply_high(share, total);
    Normaliser normaliser{};
    if constexpr (work.wants_raw) {
      normaliser = raw_normaliser();
    } else if constexpr (plan.has(selection::values)) {
      normaliser = kept_normaliser({cut.score, lesser(tallies.total.ties, cut.ties)}, total);
    }
    if (kept(tallies.before) > target || kept(tallies.through) <= target) return;

    auto [position, score] = this->template find<true>(
        cut, tallies.before, [&](const Tally& own) SOFTLIGHT_LAMBDA { return kept(own) > target; });
    if (this->lane() != 0) return;
    if (work.wants_raw)
      score = rows().template at<ops::source>(position).template load<1>(0).get(0);
    store(position, normaliser.value(score, true, normaliser.constant(true)));
  }

  SOFTLIGHT_INLINE Tally tally_of_thread(Cut& cut) {
    const bool has_min_p = work.by_min_p && cut.score > greater(this->span_.high, this->lowest());
    if (has_min_p) this->template list<true>({cut.score, cut.score});
    if (this->span_.high > -infinity()) return this->template tally<true>(cut);
    cut.score = -infinity();  // With no cut, nothing that has a mass ties.
    typename Base::MassSum sum(*this);
    this->for_each([&](const Scores& scores, int /*offset*/) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) sum.add(element.value);
      sum.carry();
    });
    return {sum.carry(), 0};
  }

  /// Takes one more pass if the masses have too few digits for a logarithm.
  SOFTLIGHT_INLINE Normaliser kept_normaliser(const Cut& cut, Mass total) {
    const Real sharpness = this->rule_.sharpness;
    if (sizeof(Real) == 4 && given_.mass_bits == most_f32_mass_bits) {
      constexpr Mass one = Mass{1} << most_f32_mass_bits;
      return {max_, sharpness, static_cast<Real>(total - one) / static_cast<Real>(one)};
    }
    Normaliser above = this->normaliser_of(max_, sharpness, [&](const auto& add) SOFTLIGHT_LAMBDA {
      this->for_each([&](Scores scores, int /*offset*/) SOFTLIGHT_LAMBDA {
        SOFTLIGHT_UNROLL
        for (auto& element : scores.at)
          element.value = element.value > cut.score ? element.value : -infinity();
        add(scores);
      });
    });
    above.rest += static_cast<Real>(cut.ties) * Math<Real>::exp(cut.score - max_, sharpness);
    return above;
  }

  SOFTLIGHT_INLINE Normaliser raw_normaliser() {
    constexpr Plan stored = bare(plan);
    using Passes = RowPasses<stored>;
    const Passes passes(given_.rows, Seat<stored>(given_.rows));
    const auto pass = [&](const auto& visit) SOFTLIGHT_LAMBDA {
      passes.for_each([&](const typename Passes::Raw& raw, int /*offset*/) SOFTLIGHT_LAMBDA {
        visit(Passes::template scores<stored, ops::source>(raw, {1, 0}));
      });
    };
    Real own = -infinity();
    pass([&](const Scores& scores) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) own = ptx::max_or_nan(own, element.value);
    });
    return this->normaliser_of(this->max_of(own), 1, pass);
  }

  SOFTLIGHT_INLINE void store(Index position, [[maybe_unused]] Real log_prob) const {
    this->store_index(position);
    if constexpr (plan.has(selection::values))
      rows().template store_row_value<selection::values>(0, log_prob);
  }
};

template <Plan plan, SelectionWork work>
class TruncateKernel : public CutRow<plan, work> {
 public:
  static SOFTLIGHT_INLINE void run(const SelectionArguments<ArgumentsOf<plan>>& given) {
    TruncateKernel(given).truncate();
  }

 private:
  using Base = CutRow<plan, work>;
  using Base::infinity, Base::max_, Base::vector;
  using Real = typename Base::Real;
  using Scores = typename Base::Scores;

  SOFTLIGHT_INLINE explicit TruncateKernel(const typename Base::Given& given) : Base(given) {}

  SOFTLIGHT_INLINE void truncate() {
    this->find_max();
    typename Base::Cut cut{this->lowest(), Base::all_ties};
    if (ptx::abs(max_) < infinity()) cut = this->with_min_p(this->find_cut());
    bool is_last = false;
    const auto last = this->last_tie(cut, is_last);
    const auto kept_of = [&](Scores scores, int offset) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        Real& score = scores.at[index].value;
        if (!this->keeps(cut, last, score, offset + index)) score = -infinity();
      }
      return scores;
    };
    const auto normaliser =
        this->normaliser_of(max_, this->rule_.sharpness, [&](const auto& add) SOFTLIGHT_LAMBDA {
          this->for_each([&](const Scores& scores, int offset)
                             SOFTLIGHT_LAMBDA { add(kept_of(scores, offset)); });
        });
    if (this->seat_.leads()) this->store_row_results(normaliser, normaliser, cut.score);
    if (is_last) this->record(selection::last_field, static_cast<double>(last));

    const Real constant = normaliser.constant(work.log);
    this->template for_each<true>([&](const Scores& all, int offset) SOFTLIGHT_LAMBDA {
      const Scores scores = kept_of(all, offset);
      Real values[vector];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index)
        values[index] = normaliser.value(scores.at[index].value, work.log, constant);
      this->passes_.template store<ops::out>(offset, values);
    });
  }
};

}  // namespace softlight::cuda
