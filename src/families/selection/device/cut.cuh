// Finds exactly what a row keeps, by a radix selection among its candidates.
#pragma once

#include "families/selection/device/candidates.cuh"

namespace softlight::cuda {

template <Plan plan, SelectionWork work>
class CutRow : public Candidates<plan, work> {
 protected:
  using Base = Candidates<plan, work>;
  using Base::above_, Base::for_each_candidate, Base::given_, Base::histogram_, Base::infinity,
      Base::lane, Base::lowest, Base::mass_of, Base::max_, Base::rule_, Base::span_, Base::team_,
      Base::vector;
  using Real = typename Base::Real;
  using Integer = typename Base::Integer;
  using Scores = typename Base::Scores;
  using Span = typename Base::Span;
  static constexpr Integer all_ties = plan.narrow ? 0x7fffffff : 0x7fffffffffffffff;

  /// A row keeps the scores above `score`, and the first `ties` of those that equal it.
  struct Cut {
    Real score;
    Integer ties;
  };

  /// Over some elements: the mass of those above the cut, and the number that equal it.
  struct Tally {
    Mass mass;
    Integer ties;

    SOFTLIGHT_INLINE Tally operator+(const Tally& other) const {
      return {mass + other.mass, ties + other.ties};
    }
    SOFTLIGHT_INLINE Tally operator-(const Tally& other) const {
      return {mass - other.mass, ties - other.ties};
    }
  };

  struct Found {
    Integer position;
    Real score;
  };

  SOFTLIGHT_INLINE explicit CutRow(const typename Base::Given& given) : Base(given) {}

  /// The cut of `top_k` and `top_p`, for a row whose largest score is finite. If either step is on,
  /// the cut lies among the candidates.
  SOFTLIGHT_INLINE Cut find_cut() {
    if (work.by_rank && rule_.top_k > 0) {
      const bool is_greedy = !work.by_k || rule_.top_k == 1;
      this->template list<false>({is_greedy ? max_ : this->bound_of_top_k(), infinity()});
      return is_greedy ? Cut{max_, 1} : cut_by_count();
    }
    if (work.by_p && rule_.top_p < 1) return cut_by_mass();
    span_ = {-infinity(), -infinity()};
    return {lowest(), all_ties};
  }

  [[nodiscard]] SOFTLIGHT_INLINE Cut with_min_p(Cut cut) const {
    if (!work.by_min_p || !(rule_.min_p > 0)) return cut;
    constexpr float smallest = 0x1p-126F;
    const Real depth =
        Math<Real>::log(greater(rule_.min_p, Real{sizeof(Real) == 4 ? smallest : 0})) /
        rule_.sharpness;
    Real floor = max_ + depth;
    if (floor - max_ < depth && floor > lowest())
      floor = score_of(key_of(floor) + 1);  // it was rounded down
    floor = lesser(floor, max_);
    return floor > cut.score ? Cut{floor, all_ties} : cut;
  }

  /// The tally of the thread's elements. The cut must lie among the candidates.
  template <bool weighs>
  [[nodiscard]] SOFTLIGHT_INLINE Tally tally(const Cut& cut) const {
    Tally own{above_, 0};
    for_each_candidate([&](Real score, Integer count) SOFTLIGHT_LAMBDA {
      if (weighs && score > cut.score) own.mass += mass_of(score) * count;
      if (score == cut.score) own.ties += count;
    });
    return own;
  }

  /// The first element of the warp's piece at which `reaches(tally so far)` holds. There must be
  /// one. `before` is the tally of all earlier pieces.
  template <bool weighs, class Reaches>
  [[nodiscard]] SOFTLIGHT_INLINE Found find(const Cut& cut, Tally before,
                                            const Reaches& reaches) const {
    const auto tally_of = [&](const Scores& scores, int first, int end) SOFTLIGHT_LAMBDA {
      typename Base::MassSum sum(*this);
      Integer ties = 0;
      SOFTLIGHT_UNROLL
      for (int index = first; index < end; ++index) {
        if (weighs) sum.add(scores.at[index].value, scores.at[index].value > cut.score);
        if (scores.at[index].value == cut.score) ++ties;
      }
      return Tally{sum.carry(), ties};
    };
    // The row's other warps are idle, so several steps are taken side by side.
    constexpr int at_once = 4;
    constexpr int step = Base::Passes::step;
    int offset = 0;
    SOFTLIGHT_UNROLL_BY(1)
    for (int first = 0; offset == first && first + step < given_.rows.piece;
         first += at_once * step) {
      typename Base::Raw raw[at_once];
      SOFTLIGHT_UNROLL
      for (int pack = 0; pack < at_once; ++pack) raw[pack] = this->passes_.at(first + pack * step);
      Tally through = before;
      SOFTLIGHT_UNROLL
      for (int pack = 0; pack < at_once; ++pack) {
        through =
            through + of_warp(tally_of(this->scores_of(raw[pack], first + pack * step), 0, vector));
        if (reaches(through)) continue;
        before = through;
        offset += step;
      }
    }

    const Scores scores = this->scores_of(this->passes_.at(offset), offset);
    const Tally own = tally_of(scores, 0, vector);
    Tally running = before + sum_up_to(own, lane()) - own;
    Found found{-1, 0};
    SOFTLIGHT_UNROLL
    for (int index = 0; index < vector; ++index) {
      running = running + tally_of(scores, index, index + 1);
      if (found.position < 0 && reaches(running))
        found = {this->position(offset + index), scores.at[index].value};
    }
    return of_lane(found, ptx::lowest_bit(ptx::ballot(reaches(running))));
  }

  /// A position such that this warp keeps the ties at or before it. `is_last` comes back true in
  /// one thread of the row, and that thread's result is the row's last kept tie.
  SOFTLIGHT_INLINE Integer last_tie(const Cut& cut, bool& is_last) {
    is_last = this->seat_.leads();
    if (cut.ties == all_ties) return all_ties;
    const Prefix<Integer> ties = team_.prefix(tally<false>(cut).ties);
    if (ties.total <= cut.ties) return all_ties;
    const bool has_last = ties.before < cut.ties && ties.through >= cut.ties;
    is_last = has_last && lane() == 0;
    if (!has_last) return ties.before < cut.ties ? all_ties : -1;
    return find<false>(cut, {0, ties.before},
                       [&](const Tally& own) SOFTLIGHT_LAMBDA { return own.ties >= cut.ties; })
        .position;
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool keeps(const Cut& cut, Integer last, Real score,
                                            int offset) const {
    return score > cut.score || (score == cut.score && this->position(offset) <= last);
  }

 private:
  using Bits = decltype(ptx::bits_of(Real{}));
  static constexpr Bits sign = Bits{1} << (8 * sizeof(Real) - 1);
  static constexpr int idle = idle_bits(plan);

  /// The tally over a warp, with one pack in each lane.
  static SOFTLIGHT_INLINE Tally of_warp(const Tally& own) {
    constexpr int bits = 27;
    const auto part = [&](int shift) SOFTLIGHT_LAMBDA {
      return Mass{ptx::sum_of_warp(static_cast<unsigned>(own.mass >> shift) % (1U << bits))}
             << shift;
    };
    return {part(0) + part(bits) + (sizeof(Real) == 8 ? part(2 * bits) : 0),
            static_cast<Integer>(ptx::sum_of_warp(own.ties))};
  }

  /// Keys rise with the scores, by 1 from each possible score to the next. -0 has the key of +0.
  static SOFTLIGHT_INLINE Bits key_of(Real score) {
    const Bits bits = ptx::bits_of(score);
    return ((bits & sign) != 0 ? -bits : bits | sign) >> idle;
  }

  static SOFTLIGHT_INLINE Real score_of(Bits key) {
    const Bits wide = key << idle;
    const Bits bits = (wide & sign) != 0 ? wide ^ sign : -wide;
    Real score;
    ptx::copy_bytes<sizeof score>(&score, &bits);
    return score;
  }

  /// Where a sum over the candidates, in the order of their ranks, reaches a target.
  struct Crossing {
    bool is_found;
    Real score;
    Mass short_by;  // before the elements of that score
    Mass of_ties;   // what they add
  };

  /// Each level takes five bits of the keys in `span`. `target_of(total)` is called once.
  template <class Weigh, class Target>
  SOFTLIGHT_INLINE Crossing select(Span span, const Weigh& weigh, const Target& target_of) {
    Bits top = key_of(span.high);
    Bits range = top - key_of(span.low);
    Mass target = 0;
    for (bool is_first = true;; is_first = false) {
      const auto high = static_cast<unsigned>(static_cast<Mass>(range) >> 32);
      const int bits = high != 0 ? ptx::highest_bit(high) + 33
                                 : ptx::highest_bit(static_cast<unsigned>(range)) + 1;
      const int shift = greater(bits - 5, 0);
      for_each_candidate([&](Real score, Integer count) SOFTLIGHT_LAMBDA {
        const Bits depth = top - key_of(score);
        if (depth <= range)
          histogram_.add(static_cast<unsigned>(depth >> shift), weigh(score) * count);
      });
      const Mass own = histogram_.collect(team_);
      const Mass through = sum_up_to(own, lane());
      if (is_first) target = target_of(of_lane(through, warp_size - 1));
      const int bin = ptx::lowest_bit(ptx::ballot(through >= target));
      if (bin < 0) return {};
      target -= of_lane(through - own, bin);
      const Bits skipped = static_cast<Bits>(bin) << shift;
      top -= skipped;
      if (shift == 0) return {true, score_of(top), target, of_lane(own, bin)};
      range = lesser(range - skipped, (Bits{1} << shift) - 1);
    }
  }

  /// An element is kept if the mass before it is under this.
  [[nodiscard]] SOFTLIGHT_INLINE Mass share_of(Mass total) const {
    return clamp<Mass>(ptx::round_to_integer(rule_.top_p * static_cast<double>(total)), 1, total);
  }

  [[nodiscard]] SOFTLIGHT_INLINE Cut cut_at(const Crossing& crossing) const {
    const Mass each = mass_of(crossing.score);
    return {crossing.score, static_cast<Integer>((crossing.short_by + each - 1) / each)};
  }

  SOFTLIGHT_INLINE auto weigher() const {
    return [this](Real score) SOFTLIGHT_LAMBDA { return mass_of(score); };
  }

  /// `top_k`, and then `top_p` among the same candidates.
  SOFTLIGHT_INLINE Cut cut_by_count() {
    const Crossing last = select(
        {span_.low, max_}, [](Real /*score*/) SOFTLIGHT_LAMBDA { return Mass{1}; },
        [&](Mass /*total*/) SOFTLIGHT_LAMBDA { return static_cast<Mass>(rule_.top_k); });
    const Cut by_count = last.is_found ? Cut{last.score, static_cast<Integer>(last.short_by)}
                                       : Cut{lowest(), all_ties};
    if (!work.by_p || rule_.top_p >= 1) return by_count;
    const Mass surplus = (last.of_ties - last.short_by) * mass_of(by_count.score);
    return cut_at(select({by_count.score, max_}, weigher(),
                         [&](Mass total) SOFTLIGHT_LAMBDA { return share_of(total - surplus); }));
  }

  SOFTLIGHT_INLINE Cut cut_by_mass() {
    struct Survey {
      Mass total;
      Mass above;
      Span span;
    };
    // Rounding may put the cut beside the estimate, as when `top_p` is within 2^-20 of 1.
    for (Span span = this->template estimate<true>();; span = {lowest(), infinity()}) {
      Survey own{this->template list<true>(span), above_, {infinity(), -infinity()}};
      for_each_candidate([&](Real score, Integer /*count*/) SOFTLIGHT_LAMBDA {
        own.span = {lesser(own.span.low, score), greater(own.span.high, score)};
      });
      const Survey all = team_.all(own, [](const Survey& a, const Survey& b) SOFTLIGHT_LAMBDA {
        return Survey{a.total + b.total,
                      a.above + b.above,
                      {lesser(a.span.low, b.span.low), greater(a.span.high, b.span.high)}};
      });
      const Mass target = share_of(all.total);
      if (all.above >= target || all.span.low > all.span.high) continue;
      const Crossing crossing = select(
          all.span, weigher(), [&](Mass /*total*/) SOFTLIGHT_LAMBDA { return target - all.above; });
      if (crossing.is_found) return cut_at(crossing);
    }
  }
};

}  // namespace softlight::cuda
