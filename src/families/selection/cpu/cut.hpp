// Finds a row's best elements, its cut and its sample.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

#include "cpu/scalars.hpp"
#include "families/selection/cpu/row.hpp"
#include "families/selection/maths/selection.hpp"
#include "softlight/selection.hpp"

namespace softlight::cpu {

template <class Real>
class CutRow : public ScoreRow<Real> {
 public:
  using Math = ScalarMathOf<Real>;
  using Element = Ranked<Real>;
  using Normaliser = selection::Normaliser<Math>;
  using Base = ScoreRow<Real>;
  using Base::load, Base::room, Base::split, Base::tiles, Base::width;

  CutRow(const ScoreJob& shared, const SelectionKernels<Real>& kernels)
      : Base(shared), kernels_(kernels), lanes_(shared.job().kernels.lanes) {}

  void lay_out(Layout& layout) {
    Base::lay_out(layout);
    sifted_ = static_cast<Real*>(layout.take(1, room()).data);
    weights_ = static_cast<Real*>(layout.take(1, room()).data);
    places_ = static_cast<int*>(layout.take(1, room()).data);
    maxima_ = static_cast<Real*>(layout.take(1, 2 * max_topk).data);
  }

  /// The first pass, which prepares for `find_best(k)`. Returns the largest score, or NaN.
  Real survey(Real sharpness, std::int64_t k) {
    groups_ = static_cast<int>(round_up(k > 1 && k <= max_topk ? 2 * k : 1, lanes_));
    if (width() >= 64 * groups_ && groups_ < max_topk)
      groups_ = std::max(groups_, 8 * lanes_);  // for short chains
    std::fill_n(maxima_, groups_, -Math::infinity());
    bool has_nan = false;
    for (std::int64_t tile = 0; tile < tiles(); ++tile)
      has_nan |= kernels_.raise(load(tile).run, maxima_, groups_);
    sharpness_ = sharpness;
    return max_ = has_nan ? Math::nan()
                          : std::reduce(maxima_, maxima_ + groups_, -Math::infinity(), Math::max);
  }

  /// The k top-ranked elements above -inf, in order. The k-th largest of the groups' maxima is a
  /// lower bound on their scores.
  std::vector<Element>& find_best(int k) {
    best_.clear();
    Real low = std::max(k == 1 ? max_ : kth_maximum(k), Element{}.score);
    const auto keep_best = [&] {
      std::nth_element(best_.begin(), best_.begin() + k - 1, best_.end());
      best_.resize(k);
    };
    for (std::int64_t tile = 0; tile < tiles(); ++tile) {
      const auto [run, begin] = load(tile);
      const int count = kernels_.sift(run, low, Math::infinity(), sifted_, places_);
      if (tiles() == 1 && count <= most_ranked) {
        kernels_.rank({sifted_, count}, ranks_.data());
        best_.resize(count);
        for (int at = 0; at < count; ++at) best_[ranks_[at]] = {sifted_[at], begin + places_[at]};
        best_.resize(std::min(count, k));
        return best_;
      }
      for (int at = 0; at < count; ++at) {
        if (sifted_[at] < low) continue;
        best_.push_back({sifted_[at], begin + places_[at]});
        if (std::ssize(best_) < 4 * k) continue;
        keep_best();
        low = just_above(best_.back().score);
      }
    }
    if (std::ssize(best_) > k) keep_best();
    std::sort(best_.begin(), best_.end());
    return best_;
  }

  /// The row's largest score must be finite.
  Element find_cut(const selection::Rule<Real>& rule) {
    Element cut;
    if (rule.top_k > 0 && rule.top_k <= max_topk) {
      cut = cut_among(find_best(static_cast<int>(rule.top_k)), rule.top_p);
    } else {
      if (rule.top_k > 0) cut = select(cut.score, static_cast<double>(rule.top_k), false);
      if (rule.top_p < 1) cut = std::min(cut, cut_by_mass(cut, rule.top_p));
    }
    if (!(rule.min_p > 0)) return cut;
    const Real depth =
        std::log(std::max(rule.min_p, std::numeric_limits<Real>::min())) / sharpness_;
    const Real floor = max_ + depth;  // among large scores, it may round to one that is too deep
    return std::min(cut, Element{floor - max_ < depth ? just_above(floor) : floor});
  }

  Normaliser normaliser_of(Element cut) {
    Weights sums;
    masses_.clear();
    for (std::int64_t tile = 0; std::isfinite(max_) && tile < tiles(); ++tile) {
      split(load(tile), cut, [&](Run<Real> run, Real floor, int /*place*/) {
        const Weights own = kernels_.add_weights(run, weighing(floor));
        sums = {sums.others + own.others, sums.largest + own.largest};
      });
      masses_.push_back(sums.others + sums.largest);
    }
    return {max_, sharpness_, static_cast<Real>(sums.others + (sums.largest - 1))};
  }

  /// Call this after `normaliser_of(cut)`. Sums in another order may stop just short of the target.
  Element draw(Element cut, double uniform) {
    const double target = uniform * masses_.back();
    const auto tile =
        std::ranges::upper_bound(masses_, std::min(target, std::nextafter(masses_.back(), 0.0))) -
        masses_.begin();
    double mass = tile == 0 ? 0 : masses_[tile - 1];
    const auto piece = load(tile);
    emit(piece, cut, false, 1, weights_);
    int drawn = 0;
    for (int place = 0; place < piece.run.count && mass <= target; ++place) {
      if (weights_[place] > 0) drawn = place;
      mass += weights_[place];
    }
    return {piece.run.scores[drawn], piece.begin + drawn};
  }

  void emit(const typename Base::Piece& piece, Element cut, bool log, Real constant,
            Real* to) const {
    split(piece, cut, [&](Run<Real> run, Real floor, int place) {
      kernels_.emit(run, weighing(floor), log, constant, to + place);
    });
  }

 private:
  using Key = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
  static constexpr Key sign = Key{1} << (8 * sizeof(Real) - 1);

  /// Keys rise with the scores, by 1 from each to the next. -0 has the key of +0.
  static Key key_of(Real score) {
    const auto bits = std::bit_cast<Key>(score);
    const Key negative = Key{0} - (bits >> (8 * sizeof(Real) - 1));
    return (((bits & ~sign) ^ negative) - negative) ^ sign;
  }
  static Real score_of(Key key) {
    return std::bit_cast<Real>((key & sign) != 0 ? key ^ sign : -key);
  }

  [[nodiscard]] Weighing<Real> weighing(Real floor) const {
    return {max_ == -Math::infinity() ? 0 : max_, sharpness_, floor};
  }
  [[nodiscard]] double weight_of(Real score) const { return Math::exp(score - max_, sharpness_); }

  Real kth_maximum(int k) {
    if (groups_ > most_ranked) {
      std::nth_element(maxima_, maxima_ + k - 1, maxima_ + groups_, std::greater{});
      return maxima_[k - 1];
    }
    std::array<Real, most_ranked> sorted;  // NOLINT(*-member-init): each rank is taken
    kernels_.rank({maxima_, groups_}, ranks_.data());
    for (int group = 0; group < groups_; ++group) sorted[ranks_[group]] = maxima_[group];
    return sorted[k - 1];
  }

  Element cut_among(std::span<const Element> best, double top_p) const {
    if (top_p >= 1) return best.back();
    double total = 0;
    for (const Element& element : best) total += weight_of(element.score);
    double through = 0;
    for (const Element& element : best) {
      through += weight_of(element.score);
      if (through >= top_p * total) return element;
    }
    return best.back();
  }

  Element cut_by_mass(Element by_count, double top_p) {
    normaliser_of(by_count);
    // The elements below this depth together weigh under half of the mass that `top_p` drops.
    const double depth = std::log(2 * static_cast<double>(width()) / (1 - top_p)) / sharpness_;
    return select(static_cast<Real>(std::max<double>(by_count.score, max_ - depth)),
                  top_p * masses_.back(), true);
  }

  /// The element at which the count, or the mass if it `weighs`, reaches `target`, or else the last
  /// that reaches `low`. Each level of the radix selection takes some bits of the keys.
  Element select(Real low, double target, bool weighs) {
    const int level_bits =
        std::clamp<int>(std::bit_width(static_cast<std::uint64_t>(width())) - 1, 4, 11);
    Key top = key_of(max_);
    Key bottom = key_of(low);
    while (top != bottom) {
      const int shift = std::max<int>(std::bit_width(top - bottom) - level_bits, 0);
      bins_.assign(((top - bottom) >> shift) + 1, 0);
      Key highest = bottom;
      Key lowest = top;
      for (std::int64_t tile = 0; tile < tiles(); ++tile) {
        const int count =
            kernels_.sift(load(tile).run, score_of(bottom), score_of(top), sifted_, places_);
        if (weighs) kernels_.emit({sifted_, count}, weighing(low), false, 1, weights_);
        double* const bins = bins_.data();
        for (int at = 0; at < count; ++at) {
          const Key key = key_of(sifted_[at]);
          highest = std::max(highest, key);
          lowest = std::min(lowest, key);
          bins[(top - key) >> shift] += weighs ? weights_[at] : 1;
        }
      }
      Key bin = (top - highest) >> shift;
      for (const Key last = (top - lowest) >> shift; bin < last && bins_[bin] < target; ++bin)
        target -= bins_[bin];
      top -= bin << shift;
      bottom = top - std::min(top - lowest, (Key{1} << shift) - 1);
      top = std::min(top, highest);
    }
    const Real score = score_of(top);
    return {score, find_tie(score, std::ceil(target / (weighs ? weight_of(score) : 1)))};
  }

  /// The position of the `number`th element with that score, counted from 1.
  std::int64_t find_tie(Real score, double number) {
    for (std::int64_t tile = 0; tile < tiles(); ++tile) {
      const auto [run, begin] = load(tile);
      const int count = kernels_.sift(run, score, score, sifted_, places_);
      if (number <= count) return begin + places_[static_cast<int>(number) - 1];
      number -= count;
    }
    return Element{}.position;
  }

  const SelectionKernels<Real>& kernels_;
  int lanes_;
  Real max_ = 0;
  Real sharpness_ = 1;
  int groups_ = 0;
  Real* maxima_ = nullptr;
  Real* sifted_ = nullptr;
  Real* weights_ = nullptr;
  int* places_ = nullptr;
  std::array<int, most_ranked> ranks_{};
  std::vector<Element> best_;
  std::vector<double> bins_;
  std::vector<double> masses_;  // up to and including each tile
};

}  // namespace softlight::cpu
