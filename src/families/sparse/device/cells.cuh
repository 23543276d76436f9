// The state of a segment, in a form that atomics build with the same bits in any order.
//
// A first pass finds the segment's *peaks* by integer maxima. They scale every term to at most 1,
// and a second pass adds the terms as fixed-point numbers of several words. A term touches only the
// words in which it has digits, which is mostly the first alone.
//
//   formula        peaks                                    terms
//   softmax        the largest score                        exp(score - largest)
//   log_softmax    the largest two, equal or not            exp(score - second), without a lone
//                                                           largest: their sum keeps its digits
//   gradients      the largest exponent of a term, and      those of State::dot
//                  whether the segment is live
#pragma once

#include "families/sparse/device/values.cuh"

namespace softlight::cuda::segmented {

/// Shared memory adds 64 bits only by a compare-and-swap loop, which is slow for a large segment.
SOFTLIGHT_INLINE void add_in_halves(SharedAddress low_half, SharedAddress high_half, Wide digits) {
  if (digits == 0) return;
  const auto low = static_cast<unsigned>(digits);
  const unsigned carry = ptx::atomic_add(low_half, low) + low < low ? 1 : 0;
  ptx::atomic_add(high_half, static_cast<unsigned>(digits >> 32) + carry);
}

template <Plan plan>
class Cell {
 public:
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;
  using Numbers = ops::Coefficients<Real>;
  static constexpr bool forward = plan.recipe.reads_scores();
  static constexpr bool ranks_two = plan.recipe.counts_ties();

  // NVRTC up to 12.6 takes a bare `plan.real` here for a type other than Type.
  using Peak = WordOf<forward ? Type{plan.real} : Type::f32>;
  static constexpr int peak_count = plan.peak_bytes() / sizeof(Peak);
  using Peaks = PerLane<Peak, peak_count>;  // 0 before any element
  using Sum = PerLane<Wide, plan.words>;
  /// The two numbers of a Finish that a formula reads.
  using Brief = PerLane<Real, 2>;

  /// All that a cell needs of an element.
  struct Input {
    Real value;  // a score, or a gradient's term
    bool live;
  };

  static SOFTLIGHT_INLINE Input input_of(Real value, Real grad, const Numbers& numbers) {
    if constexpr (forward) return {value, false};
    auto state = Row::start();
    Row::add(state, value, grad, 0, numbers);
    return {state.dot, state.sum != 0};
  }

  /// The peaks of one element by itself.
  static SOFTLIGHT_INLINE Peaks peaks_of(const Input& input) {
    if constexpr (forward) {
      return {{rank(input.value)}};
    } else {
      const Bits exponent = (ptx::bits_of(input.value) >> mantissa_bits) & special;
      return {{static_cast<Peak>(exponent), input.live ? 1U : 0U}};
    }
  }

  /// Joins `peaks` into those at `address`, which are at least `seen`.
  template <class Address>
  static SOFTLIGHT_INLINE void raise(Address address, Peaks peaks, const Peaks& seen) {
    if (peaks.lane[0] > seen.lane[0]) {
      const Peak old = ptx::atomic_max(address, peaks.lane[0]);
      if constexpr (ranks_two) peaks.lane[0] = lesser(old, peaks.lane[0]);
    }
    if constexpr (peak_count == 2) {
      const Peak second = ranks_two ? greater(peaks.lane[0], peaks.lane[1]) : peaks.lane[1];
      if (second > seen.lane[1]) ptx::atomic_max(address + sizeof(Peak), second);
    }
  }

  /// Whether the peaks of one element can change those of its cell.
  static SOFTLIGHT_INLINE bool exceeds(const Peaks& own, const Peaks& seen) {
    if constexpr (forward) return own.lane[0] > seen.lane[peak_count - 1];
    return own.lane[0] > seen.lane[0] || own.lane[peak_count - 1] > seen.lane[peak_count - 1];
  }

  static SOFTLIGHT_INLINE Sum term_of(const Peaks& peaks, Real value, const Numbers& numbers,
                                      int fraction_bits) {
    const Real infinity = Math<Real>::infinity();
    Real term = 0;
    if constexpr (forward) {
      const Real base = score(peaks.lane[peak_count - 1]);
      term = Row::weight(value, Row::pivot(base), numbers);
      // A NaN or an infinity has no fixed-point form. The peaks record it instead.
      if (!(value <= base && base < infinity)) term = 0;
    } else {
      if (peaks.lane[0] == special) {
        // The first two words count the infinities of each sign, and a NaN is both.
        return {{value < infinity ? 0U : 1U, value > -infinity ? 0U : 1U}};
      }
      term = times_power_of_two(value, bias - 1 - static_cast<int>(peaks.lane[0]));
    }
    Sum sum{};
    SOFTLIGHT_UNROLL
    for (int word = 0; word < plan.words; ++word) {
      term *= power_of_two(fraction_bits);
      const long long digits = ptx::round_to_integer(term);
      sum.lane[word] = digits;
      term -= static_cast<Real>(digits);
    }
    return sum;
  }

  static SOFTLIGHT_INLINE Brief settle(const Peaks& peaks, const Sum& sum, const Numbers& numbers,
                                       int fraction_bits) {
    double wide = 0;
    SOFTLIGHT_UNROLL
    for (int word = plan.words - 1; word >= 0; --word) {
      wide += static_cast<double>(static_cast<long long>(sum.lane[word]));
      wide *= power_of_two(-fraction_bits);
    }
    const auto finish =
        Outcome<plan>::of(state_of(peaks, sum, static_cast<Real>(wide), numbers), numbers).finish;
    constexpr bool by_factor = ranks_two != forward || is_log_gradient;
    return {{forward ? finish.pivot : finish.total, by_factor ? finish.factor : finish.offset}};
  }

  static SOFTLIGHT_INLINE Real result(const Brief& brief, Real value, Real grad,
                                      const Numbers& numbers) {
    const auto [first, second] = brief.lane;
    const Real offset = is_log_gradient ? numbers.empty_fill : second;
    return Row::result({first, second, offset, first}, value, grad, numbers);
  }

 private:
  using Bits = WordOf<plan.real>;
  static constexpr bool is_log_gradient =
      plan.recipe.formula == ops::Formula::log_softmax_grad_from_y;
  static constexpr int mantissa_bits = sizeof(Real) == 4 ? 23 : 52;
  static constexpr int bias = sizeof(Real) == 4 ? 127 : 1023;
  static constexpr unsigned special = 2 * bias + 1;  // the exponent of infinities and NaNs
  static constexpr Bits sign = Bits{1} << (8 * sizeof(Real) - 1);
  static constexpr Bits lowest = (Bits{1} << mantissa_bits) - 1;  // -inf, with its bits flipped

  /// An integer that rises with the score, from 0 for -inf. A NaN is above all.
  static SOFTLIGHT_INLINE Bits rank(Real value) {
    const Bits bits = ptx::bits_of(value);
    const Bits rising = (bits & sign) != 0 ? ~bits : bits | sign;
    return (value <= Math<Real>::infinity() ? rising : ~Bits{0}) - lowest;
  }

  static SOFTLIGHT_INLINE Real score(Bits rank) {
    const Bits rising = rank + lowest;
    return same_bits<Real>((rising & sign) != 0 ? rising ^ sign : ~rising);
  }

  static SOFTLIGHT_INLINE Real power_of_two(int exponent) {
    return same_bits<Real>(static_cast<Bits>(exponent + bias) << mantissa_bits);
  }

  /// In two steps, since the power itself may be out of range.
  static SOFTLIGHT_INLINE Real times_power_of_two(Real value, int exponent) {
    return value * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  }

  static SOFTLIGHT_INLINE ops::State<Real> state_of(const Peaks& peaks, const Sum& sum, Real total,
                                                    const Numbers& numbers) {
    const Real infinity = Math<Real>::infinity();
    auto state = Row::start();
    if constexpr (forward) {
      state.max = score(peaks.lane[0]);
      state.sum = total;
      if (ranks_two && state.max > -infinity) {
        const Real second = score(peaks.lane[peak_count - 1]);
        state.ties = 1;
        state.sum =
            second == state.max ? total - 1 : total * Row::weight(second, state.max, numbers);
      }
      if (!(state.max < infinity)) state.sum = Math<Real>::nan();
    } else {
      state.sum = static_cast<Real>(peaks.lane[1]);
      state.dot = peaks.lane[0] == special
                      ? (sum.lane[0] != 0 ? infinity : 0) - (sum.lane[1] != 0 ? infinity : 0)
                      : times_power_of_two(total, static_cast<int>(peaks.lane[0]) - (bias - 1));
    }
    return state;
  }
};

}  // namespace softlight::cuda::segmented
