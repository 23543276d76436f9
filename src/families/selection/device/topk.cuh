// topk_softmax for any row and k. The row's first block gets the winners, and sorts just those.
#pragma once

#include "families/selection/device/cut.cuh"

namespace softlight::cuda {

template <Plan plan, SelectionWork work>
class TopkKernel : public CutRow<plan, work> {
 public:
  static SOFTLIGHT_INLINE void run(const SelectionArguments<ArgumentsOf<plan>>& given) {
    TopkKernel(given).choose();
  }

 private:
  using Base = CutRow<plan, work>;
  using Base::infinity, Base::lane, Base::max_, Base::rule_, Base::team_, Base::thread,
      Base::vector;
  using Real = typename Base::Real;
  using Integer = typename Base::Integer;
  using Scores = typename Base::Scores;
  using Cut = typename Base::Cut;
  using Winner = typename Base::Found;
  using Normaliser = typename Base::Normaliser;
  static constexpr int room = 1 << work.winner_bits;
  static constexpr int first_winner = CutLayout(plan, work).winners;
  static_assert(Parcel<Winner>::bytes == CutLayout(plan, work).winner_bytes);

  /// Winners are taken from each tier in turn, until there are k.
  struct Tiers {
    Integer kept;
    Integer lowest;  // included, with a score of -inf
    Integer excluded;

    SOFTLIGHT_INLINE Tiers operator+(const Tiers& other) const {
      return {kept + other.kept, lowest + other.lowest, excluded + other.excluded};
    }
    SOFTLIGHT_INLINE Tiers operator-(const Tiers& other) const {
      return {kept - other.kept, lowest - other.lowest, excluded - other.excluded};
    }
  };

  SOFTLIGHT_INLINE explicit TopkKernel(const typename Base::Given& given) : Base(given) {}

  [[nodiscard]] SOFTLIGHT_INLINE int k() const { return static_cast<int>(this->settings().top_k); }
  static SOFTLIGHT_INLINE SharedAddress place_of(int rank) {
    return ptx::shared_base() + first_winner + rank * Parcel<Winner>::bytes;
  }
  static SOFTLIGHT_INLINE Winner winner(int rank) { return Parcel<Winner>::load(place_of(rank)); }

  SOFTLIGHT_INLINE void choose() {
    this->find_max();
    Cut cut{this->lowest(), Base::all_ties};
    if (max_ > -infinity()) cut = this->find_cut();
    bool is_last = false;
    const Integer last = this->last_tie(cut, is_last);
    Normaliser whole{max_, rule_.sharpness, 0};
    if (!work.renormalizes || plan.has(ops::lse)) whole = this->whole_normaliser(max_);
    const int kept = gather(cut, last);
    if (this->seat_.part != 0) return;
    sort(kept);

    Normaliser own = whole;
    if (work.renormalizes) {  // Each warp adds them all up.
      Real rest = 0;
      for (int rank = 1 + lane(); rank < kept; rank += warp_size)
        rest += Math<Real>::exp(winner(rank).score - max_, rule_.sharpness);
      own.rest =
          combine_lanes<1, warp_size>(rest, [](Real a, Real b) SOFTLIGHT_LAMBDA { return a + b; });
    }
    const Real constant = own.constant(work.log);
    for (int rank = thread(); rank < k(); rank += plan.threads) {
      const auto [position, score] = winner(rank);
      this->store_index(position, rank);
      this->rows().template store_row_value<selection::values>(
          0, own.value(score, work.log, constant), rank * this->settings().value_stride);
    }
    if (thread() != 0) return;
    this->store_row_results(own, whole, greater(winner(k() - 1).score, this->lowest()));
    this->record(selection::last_field,
                 static_cast<double>(kept == k() ? winner(kept - 1).position : Base::all_ties));
  }

  /// Calls `visit(tier, winner)` for the elements of a pack that lie in the row. In a row with a
  /// NaN, all count as excluded.
  template <class Visit>
  SOFTLIGHT_INLINE void classify(const Cut& cut, Integer last, const Scores& scores, int offset,
                                 const Visit& visit) const {
    const bool has_nan = max_ != max_;  // NOLINT(misc-redundant-expression)
    SOFTLIGHT_UNROLL
    for (int index = 0; index < vector; ++index) {
      const Winner own{this->position(offset + index), scores.at[index].value};
      const bool is_included = !has_nan && (scores.included >> index & 1U) != 0;
      if (own.position < 0 || own.position >= this->given_.rows.width) continue;
      if (!is_included) {
        visit(Tiers{0, 0, 1}, own);
      } else if (own.score == -infinity()) {
        visit(Tiers{0, 1, 0}, own);
      } else if (this->keeps(cut, last, own.score, offset + index)) {
        visit(Tiers{1, 0, 0}, own);
      }
    }
  }

  /// Leaves the winners in the first block, each tier in the order of its positions. Returns how
  /// many of them are kept.
  SOFTLIGHT_INLINE int gather(const Cut& cut, Integer last) {
    const auto count = [&](const Scores& scores, int offset) SOFTLIGHT_LAMBDA {
      Tiers own{};
      classify(cut, last, scores, offset,
               [&](const Tiers& tier, Winner) SOFTLIGHT_LAMBDA { own = own + tier; });
      return own;
    };
    // A pack with nothing that may be kept matters only if the row keeps too few.
    const bool is_short = cut.ties == Base::all_ties;
    const auto matters = [&](const Scores& scores) SOFTLIGHT_LAMBDA {
      bool reaches = is_short;
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) reaches = reaches || element.value >= cut.score;
      return reaches;
    };
    Tiers own{};
    this->template for_each<true>([&](const Scores& scores, int offset) SOFTLIGHT_LAMBDA {
      if (matters(scores)) own = own + count(scores, offset);
    });
    const Prefix<Tiers> tiers = team_.prefix(own);

    const auto send_all = [&](const auto& send) SOFTLIGHT_LAMBDA {
      const Tiers& total = tiers.total;
      Tiers next = tiers.before + Tiers{0, total.kept, total.kept + total.lowest};
      const auto piece = static_cast<int>(this->given_.rows.piece);
      SOFTLIGHT_UNROLL_BY(1)
      for (int offset = 0; offset < piece; offset += Base::Passes::step) {
        const Scores scores = this->scores_of(this->passes_.at(offset), offset);
        const bool has_any = matters(scores);
        if (ptx::ballot(has_any) == 0) continue;
        const Tiers in_pack = has_any ? count(scores, offset) : Tiers{};
        const Tiers through = next + sum_up_to(in_pack, lane());
        Tiers places = through - in_pack;
        next = of_lane(through, warp_size - 1);
        if (!has_any) continue;
        classify(cut, last, scores, offset, [&](const Tiers& tier, Winner found) SOFTLIGHT_LAMBDA {
          const Integer rank = tier.kept != 0     ? places.kept
                               : tier.lowest != 0 ? places.lowest
                                                  : places.excluded;
          if (rank < k()) send(place_of(static_cast<int>(rank)), Parcel<Winner>::of(found));
          places = places + tier;
        });
      }
    };
    if constexpr (plan.cluster > 1) {
      team_.round(this->seat_.part == 0 ? k() * Parcel<Winner>::bytes : 0,
                  [&](SharedAddress mailbox, unsigned /*turn*/) SOFTLIGHT_LAMBDA {
                    send_all([&](SharedAddress to, const Parcel<Winner>& parcel)
                                 SOFTLIGHT_LAMBDA { parcel.send(0, to, mailbox); });
                  });
    } else {
      send_all([](SharedAddress to, const Parcel<Winner>& parcel)
                   SOFTLIGHT_LAMBDA { parcel.store(to); });
      ptx::sync_block();
    }
    return static_cast<int>(tiers.total.kept);
  }

  /// A bitonic sort of the first `count`, in the form that puts the better of each pair first.
  /// Elements past `count` therefore need not exist.
  static SOFTLIGHT_INLINE void sort(int count) {
    SOFTLIGHT_UNROLL_BY(1)
    for (int size = 2; size < 2 * count; size *= 2) {
      SOFTLIGHT_UNROLL_BY(1)
      for (int gap = size / 2; gap > 0; gap /= 2) {
        for (int pair = thread(); pair < room / 2; pair += plan.threads) {
          const int first = 2 * pair - (pair & (gap - 1));
          const int second = first ^ (2 * gap == size ? size - 1 : gap);
          if (second >= count) continue;
          const Winner a = winner(first);
          const Winner b = winner(second);
          if (a.score > b.score || (a.score == b.score && a.position < b.position)) continue;
          Parcel<Winner>::of(b).store(place_of(first));
          Parcel<Winner>::of(a).store(place_of(second));
        }
        ptx::sync_block();
      }
    }
  }
};

}  // namespace softlight::cuda
