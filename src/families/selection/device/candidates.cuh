// Narrows a row down to the few scores near its cut, which each thread then keeps in a list.
//
// A *mass* is a weight in fixed point. Sums of masses are exact, so no result depends on the plan.
// The estimates here do, but they decide only how many candidates there are.
#pragma once

#include "families/selection/device/histogram.cuh"
#include "families/selection/device/row.cuh"

namespace softlight::cuda {

template <Plan plan, SelectionWork work>
class Candidates : public SelectionRow<plan> {
 protected:
  using Base = SelectionRow<plan>;
  using Base::for_each, Base::given_, Base::infinity, Base::rule_, Base::team_, Base::vector;
  using Real = typename Base::Real;
  using Integer = typename Base::Integer;
  using Scores = typename Base::Scores;

  /// Both ends are included.
  struct Span {
    Real low;
    Real high;
  };

  SOFTLIGHT_INLINE explicit Candidates(const typename Base::Given& given) : Base(given) {}

  static SOFTLIGHT_INLINE int thread() {
    return static_cast<int>(ptx::thread_index<plan.threads>());
  }
  static SOFTLIGHT_INLINE int lane() { return thread() % warp_size; }
  static SOFTLIGHT_INLINE Real lowest() { return Math<Real>::constant(-Math<Real>::largest); }

  /// The first pass. It sets `max_`, which is NaN if the row holds a NaN or has an invalid option.
  SOFTLIGHT_INLINE void find_max() {
    Real own = -infinity();
    this->passes_.await_parking();
    for_each([&](const Scores& scores, int /*offset*/) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) own = ptx::max_or_nan(own, element.value);
    });
    if constexpr (plan.team_warps() == 1)
      ptx::sync_block();  // for the histogram, as an exchange is
    own_max_ = own;
    if constexpr (work.by_k) {
      span_ = team_.all(Span{own > -infinity() ? own : infinity(), own},
                        [](Span a, Span b) SOFTLIGHT_LAMBDA {
                          return Span{lesser(a.low, b.low), ptx::max_or_nan(a.high, b.high)};
                        });
    } else {
      span_.high = max_of(own);
    }
    max_ = rule_.is_valid ? span_.high : Math<Real>::nan();
  }

  /// A score that at least `top_k` elements reach, and few more. Call this after `find_max`. The
  /// threads' maxima are elements too, so if there are enough of them, no pass is needed.
  SOFTLIGHT_INLINE Real bound_of_top_k() {
    if (max_ == infinity()) return lowest();
    if (2 * rule_.top_k <= plan.members * plan.cluster) {
      const Real range =
          clamp<Real>(max_ - span_.low, 0x1p-100F, lesser(32 / this->numbers().stretch, -lowest()));
      const Real width = range * (Real{1.001F} / warp_size);
      const Real bin = (max_ - own_max_) / width;
      if (bin < warp_size) histogram_.add(static_cast<unsigned>(bin), 1);
      const auto count = static_cast<int>(histogram_.collect(team_));
      const int last = ptx::lowest_bit(ptx::ballot(sum_up_to(count, lane()) >= rule_.top_k));
      if (last >= 0) return greater(max_ - (static_cast<Real>(last) + 1.01F) * width, lowest());
    }
    return estimate<false>().low;
  }

  SOFTLIGHT_INLINE Real max_of(Real own) {
    return team_.all(own, [](Real a, Real b) SOFTLIGHT_LAMBDA { return ptx::max_or_nan(a, b); });
  }

  /// A conversion to 64 bits is slow. So in f32 a mass is cut into two subnormal numbers, whose
  /// bits are integers, and whose sums over a pack are exact.
  class MassSum {
   public:
    SOFTLIGHT_INLINE explicit MassSum(const Candidates& row)
        : max_(row.max_), sharpness_(row.rule_.sharpness), bits_(row.given_.mass_bits) {}

    /// Add at most one pack's scores between calls of `carry`.
    SOFTLIGHT_INLINE void add(Real score, bool counts = true) {
      const Real weight = Math<Real>::exp(score - max_, sharpness_);
      if constexpr (sizeof(Real) == 4) {
        const float mass = weight * ptx::float_from_bits(static_cast<unsigned>(bits_ - 22) << 23);
        const float high = ptx::multiply_towards_zero(mass, 1.0F / half);
        const float low = ptx::fma(high, -1.0F * half, mass);
        high_ = ptx::fma(high, counts ? 1.0F : 0.0F, high_);
        low_ = ptx::fma(low, counts ? 1.0F : 0.0F, low_);
      } else if (counts) {
        sum_ += ptx::round_to_integer(weight * static_cast<double>(1LL << bits_));
      }
    }

    SOFTLIGHT_INLINE Mass carry() {
      sum_ += ptx::multiply_wide(ptx::bits_of(high_), half) + ptx::bits_of(low_);
      high_ = low_ = 0;
      return sum_;
    }

   private:
    static constexpr unsigned half = 1U << most_f32_mass_bits / 2;

    Real max_;
    Real sharpness_;
    int bits_;
    float high_ = 0;
    float low_ = 0;
    Mass sum_ = 0;
  };

  [[nodiscard]] SOFTLIGHT_INLINE Mass mass_of(Real score) const {
    MassSum sum(*this);
    sum.add(score);
    return sum.carry();
  }

  /// Estimates where the cut lies, from a histogram of the scores' depths under the largest. The
  /// cut is that of `top_p` if `by_mass`, and else that of `top_k`.
  template <bool by_mass>
  SOFTLIGHT_INLINE Span estimate() {
    Span span{lowest(), infinity()};
    if (!plan.narrow && given_.rows.width >> 32 != 0) return span;  // a count would not fit
    const auto width = static_cast<float>(given_.rows.width);
    const auto kept = static_cast<float>(rule_.top_p);
    const auto dropped = static_cast<float>(1 - rule_.top_p);
    // The elements below this depth together weigh at most a sixteenth of what is dropped.
    const float octaves = by_mass ? lesser(ptx::log2(width / dropped) + 4, 44.0F) : 32;
    const float fall = by_mass ? octaves / depth_bins : 0;  // in octaves, from one bin to the next
    const Real rate = lesser(
        (by_mass ? rule_.sharpness : this->numbers().stretch) * (1.442695F * depth_bins / octaves),
        -lowest());
    count_depths(rate);

    float own = 0;
    SOFTLIGHT_UNROLL
    for (int turn = 0; turn < warp_size / warps; ++turn) {  // each lane starts in another bank
      const int bin =
          lane() * warp_size + (thread() / warp_size + turn * warps + lane()) % warp_size;
      own = ptx::fma(static_cast<float>(count_at(bin)), ptx::exp2(-fall * static_cast<float>(bin)),
                     own);
    }
    constexpr float unit = 0x1p30F;
    histogram_.add(lane(), ptx::round_to_integer(own * unit));
    const float group = static_cast<float>(histogram_.collect(team_)) / unit;
    const float through = sum_up_to(group, lane());

    // A bin's weights are within half its fall of the one that stands for them.
    float least = 0;
    float most = static_cast<float>(rule_.top_k) * (1 + 0x1p-16F);
    if constexpr (by_mass) {
      const float total = ptx::shuffle(through, warp_size - 1);
      const float odds = ptx::exp2(fall) * (1 + 0x1p-10F);
      least = total * kept / (kept + odds * dropped);
      most = (total + width * ptx::exp2(fall - octaves)) * odds * kept / (odds * kept + dropped);
    }
    const int groups[] = {ptx::lowest_bit(ptx::ballot(through >= least)),
                          ptx::lowest_bit(ptx::ballot(through >= most))};
    const auto bin_of = [&](int end) SOFTLIGHT_LAMBDA {
      return greater(groups[end], 0) * warp_size + lane();
    };
    const Mass pair = count_at(bin_of(0)) | Mass{count_at(bin_of(1))} << 32;
    ptx::sync_block();  // the lists may replace the counts from here on
    const Mass counts = histogram_.over_blocks(team_, pair);
    const auto score_past = [&](int end, float target, float beyond) SOFTLIGHT_LAMBDA {
      const float mass = static_cast<float>(static_cast<unsigned>(counts >> (32 * end))) *
                         ptx::exp2(-fall * static_cast<float>(bin_of(end)));
      const float before = ptx::shuffle(through - group, greater(groups[end], 0));
      const unsigned reached = ptx::ballot(before + sum_up_to(mass, lane()) >= target) | 1U << 31;
      return max_ -
             (static_cast<float>(groups[end] * warp_size + ptx::lowest_bit(reached)) + beyond) /
                 rate;
    };
    if (by_mass && groups[0] >= 0) span.high = score_past(0, least, -0.51F);
    if (groups[1] >= 0) span.low = greater(score_past(1, most, 0.51F), lowest());
    return span;
  }

  /// Lists the scores in `span`. With `weighs`, it leaves the mass above the span in `above_`, and
  /// returns the total mass. Both cover only this thread's scores.
  template <bool weighs>
  SOFTLIGHT_INLINE Mass list(Span span) {
    span_ = span;
    MassSum all(*this);
    MassSum above(*this);
    const SharedAddress end = list_start() + capacity * pitch;
    SharedAddress next = list_start();
    for_each([&](const Scores& scores, int /*offset*/) SOFTLIGHT_LAMBDA {
      if constexpr (!weighs) {
        Real top = scores.at[0].value;
        SOFTLIGHT_UNROLL
        for (int index = 1; index < vector; ++index) top = ptx::max(top, scores.at[index].value);
        if (top < span.low) return;
      }
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) {
        const bool is_above = weighs && element.value > span.high;
        if constexpr (weighs) {
          all.add(element.value);
          above.add(element.value, is_above);
        }
        // Every score is stored, and the next overwrites one that is no candidate.
        ptx::store(next, Pack<plan.real, 1>::rounded({element.value}).words);
        next = !is_above && element.value >= span.low ? lesser(next + pitch, end) : next;
      }
      all.carry();
      above.carry();
    });
    above_ = above.carry();
    listed_ = static_cast<int>((next - list_start()) / pitch);
    repeats_ = 1;
    if (listed_ == capacity) list_as_one_run();
    return all.carry();
  }

  /// Calls `visit(score, count)` for the thread's candidates.
  template <class Visit>
  SOFTLIGHT_INLINE void for_each_candidate(const Visit& visit) const {
    if (listed_ == capacity)
      return for_each_in_span([&](Real score) SOFTLIGHT_LAMBDA { visit(score, Integer{1}); });
    SOFTLIGHT_UNROLL_BY(1)
    for (int entry = 0; entry < listed_; ++entry) {
      visit(Pack<plan.real, 1>{ptx::load<sizeof(Real)>(list_start() + entry * pitch)}.get(0),
            repeats_);
    }
  }

  Real max_ = 0;
  Span span_{};  // of the threads' maxima, and later of the candidates
  Mass above_ = 0;
  Histogram<plan, work> histogram_;

 private:
  static constexpr int warps = plan.team_warps();
  static constexpr int depth_bins = CutLayout::depth_bins;
  static constexpr int copies = CutLayout::count_copies(plan, work);
  static constexpr int capacity = CutLayout(plan, work).capacity;
  static constexpr int lists = CutLayout(plan, work).lists;
  static constexpr unsigned pitch = plan.threads * sizeof(Real);

  static SOFTLIGHT_INLINE SharedAddress list_start() {
    return ptx::shared_base() + lists + thread() * int{sizeof(Real)};
  }
  static SOFTLIGHT_INLINE SharedAddress count_place(unsigned bin, unsigned copy) {
    return ptx::shared_base() + lists + 4 * (copy % copies) + 4 * copies * bin;
  }
  static SOFTLIGHT_INLINE unsigned count_at(int bin) {
    return ptx::load<4>(count_place(bin, bin)).word[0];
  }

  /// What is too deep goes to one more bin, since a branch would cost more.
  SOFTLIGHT_INLINE void count_depths(Real rate) const {
    constexpr float rounder = 0x1.8p23F;
    SOFTLIGHT_UNROLL
    for (int first = 0; first < depth_bins * copies; first += 4 * plan.threads) {
      const int word = first + 4 * thread();
      if (word < depth_bins * copies) ptx::store(count_place(0, 0) + 4 * word, Words<16>{});
    }
    ptx::sync_block();
    for_each([&](const Scores& scores, int /*offset*/) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) {
        const auto rounded =
            static_cast<float>(ptx::fma(max_ - element.value, rate, Real{rounder}));
        const unsigned bin = ptx::bits_of(rounded) - ptx::bits_of(rounder);
        ptx::atomic_add(count_place(lesser<unsigned>(bin, depth_bins), lane()), 1U);
      }
    });
    ptx::sync_block();
    if constexpr (copies > 1) {  // A thread adds up each bin.
      Words<4> sum{};
      SOFTLIGHT_UNROLL
      for (int copy = 0; copy < copies; ++copy)
        sum.word[0] += ptx::load<4>(count_place(thread(), copy ^ lane())).word[0];
      ptx::store(count_place(thread(), thread()), sum);
      ptx::sync_block();
    }
  }

  template <class Visit>
  SOFTLIGHT_INLINE void for_each_in_span(const Visit& visit) const {
    for_each([&](const Scores& scores, int /*offset*/) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (const auto& element : scores.at) {
        if (element.value >= span_.low && element.value <= span_.high) visit(element.value);
      }
    });
  }

  /// A thread whose list is full goes over all its scores instead, unless its candidates are equal.
  SOFTLIGHT_INLINE void list_as_one_run() {
    const Real first = Pack<plan.real, 1>{ptx::load<sizeof(Real)>(list_start())}.get(0);
    Integer count = 0;
    bool are_equal = true;
    for_each_in_span([&](Real score) SOFTLIGHT_LAMBDA {
      ++count;
      are_equal = are_equal && score == first;
    });
    if (!are_equal) return;
    listed_ = 1;
    repeats_ = count;
  }

  Real own_max_ = 0;
  int listed_ = 0;
  Integer repeats_ = 1;
};

}  // namespace softlight::cuda
