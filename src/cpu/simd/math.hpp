// The primitives that ops::Row asks for, on vectors.
#pragma once

#include "cpu/simd/vector.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// a * b + c. Automatic fusing is off, so that one formula always rounds one way.
template <class V>
SOFTLIGHT_INLINE V multiply_add(V a, V b, V c) {
#ifdef __AVX512F__
  if constexpr (is_f32<Element<V>>)
    return _mm512_fmadd_ps(a, b, c);
  else
    return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (is_f32<Element<V>>)
    return _mm256_fmadd_ps(a, b, c);
  else
    return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (is_f32<Element<V>>)
    return vfmaq_f32(c, a, b);
  else
    return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

template <class T>
struct Math {
  using Real = Vector<T>;
  static constexpr double largest = is_f32<T> ? __FLT_MAX__ : __DBL_MAX__;

  static SOFTLIGHT_INLINE Real constant(double value) { return splat(static_cast<T>(value)); }
  static SOFTLIGHT_INLINE Real infinity() { return constant(__builtin_inf()); }
  static SOFTLIGHT_INLINE Real nan() { return constant(__builtin_nan("")); }
  static SOFTLIGHT_INLINE Real reciprocal(Real t) { return T{1} / t; }

  /// Returns `b` if either is NaN.
  static SOFTLIGHT_INLINE Real max(Real a, Real b) {
#ifdef __AVX512F__
    if constexpr (is_f32<T>)
      return _mm512_max_ps(a, b);
    else
      return _mm512_max_pd(a, b);
#elif defined(__AVX2__)
    if constexpr (is_f32<T>)
      return _mm256_max_ps(a, b);
    else
      return _mm256_max_pd(a, b);
#elif defined(__SSE2__)
    if constexpr (is_f32<T>)
      return _mm_max_ps(a, b);
    else
      return _mm_max_pd(a, b);
#else
    return a > b ? a : b;
#endif
  }

  /// Within 2 + 1.5 |t rate| eps, and exactly 1 at 0. The second term comes from rounding the
  /// argument to base 2 in one step, which the error bounds leave room for.
  static SOFTLIGHT_INLINE Real exp(Real t, Real rate) {
    const Real log2e = constant(1.4426950408889634);
    // Only in f64 can a finite rate be so large that rate * log2e overflows.
    return exp2(is_f32<T> ? t * (rate * log2e) : (t * rate) * log2e);
  }

  static SOFTLIGHT_INLINE Real fma(Real a, Real b, Real c) { return multiply_add(a, b, c); }
  static SOFTLIGHT_INLINE Real abs(Real t) {
    return bit_cast<Real>(bits(t) & ~bits(constant(-0.0)));
  }

  static SOFTLIGHT_INLINE Real log1p(Real t) {
    const Real sum = t + T{1};
    return log(sum, (t - (sum - T{1})) / sum);
  }

  /// The logarithm of a positive normal number, plus a small `correction`.
  static SOFTLIGHT_INLINE Real log(Real sum, Real correction = Real{}) {
    // sum = m 2^k with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
    const Bits one = bits(constant(1));
    const Bits k = (bits(sum) + (one - bits(constant(0.7071067811865476)))) >> fraction_bits;
    const auto m = bit_cast<Real>(bits(sum) + one - (k << fraction_bits));
    const Real exponent = bit_cast<Real>(k + bits(constant(rounder))) - T{rounder + bias};
    const Real s = (m - T{1}) / (m + T{1});
    Real series = constant(0);
#pragma GCC unroll 10
    for (int power = is_f32<T> ? 9 : 21; power > 1; power -= 2) {
      series = (series + constant(2.0 / power)) * (s * s);
    }
    const Real log_m = (s + s) + multiply_add(s, series, correction);
    return multiply_add(exponent, constant(0.6931471805599453), log_m);
  }

 private:
  using Bits = Vector<Word<T>>;
  static constexpr int fraction_bits = is_f32<T> ? 23 : 52;
  static constexpr int bias = is_f32<T> ? 127 : 1023;
  /// Adding this rounds a small number to an integer, and leaves that in the lowest bits.
  static constexpr T rounder = is_f32<T> ? 0x1.8p23 : 0x1.8p52;

  static SOFTLIGHT_INLINE Bits bits(Real real) { return bit_cast<Bits>(real); }

  template <class... Rest>
  static SOFTLIGHT_INLINE Real polynomial(Real x, double highest, Rest... rest) {
    Real value = constant(highest);
    ((value = multiply_add(value, x, constant(rest))), ...);
    return value;
  }

  /// 2^f for |f| <= 1/2. The polynomial is minimax in relative error, among those that give 1 at 0.
  static SOFTLIGHT_INLINE Real exp2_near_zero(Real f) {
    if constexpr (is_f32<T>) {
      return polynomial(f, 1.326472950e-3, 9.671520808e-3, 5.550733814e-2, 0.2402224196,
                        0.6931469775, 1.0);
    } else {
      return polynomial(f, 4.4347713218393785e-10, 7.0737844243339076e-9, 1.0178199582006243e-7,
                        1.3215435275813462e-6, 1.525273349307695e-5, 1.5403530457124356e-4,
                        1.3333558146774703e-3, 9.61812910759411e-3, 5.5504108664820084e-2,
                        0.2402265069591013, 0.6931471805599453, 1.0);
    }
  }

  /// Results well under the smallest normal number are 0: subnormal ones stall some processors.
  static SOFTLIGHT_INLINE Real exp2(Real u) {
#ifdef __AVX512F__
    const Real least = constant(0.5 - bias);
    if constexpr (is_f32<T>) {
      // scalef takes the floor of u itself, so a polynomial for 0 <= f < 1 spares a subtraction.
      const Real f = _mm512_reduce_ps(u, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
      const Real power = polynomial(f, 1.867130515e-3, 9.017028846e-3, 5.579991266e-2, 0.2401644439,
                                    0.6931512952, 1.0);
      return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(u, least, _CMP_NLT_UQ), power, u);
    } else {
      const Real f = _mm512_reduce_pd(u, _MM_FROUND_NO_EXC);
      return _mm512_maskz_scalef_pd(_mm512_cmp_pd_mask(u, least, _CMP_NLT_UQ), exp2_near_zero(f),
                                    u - f);
    }
#else
    const Real clamped = max(constant(-bias), u);
    const Real biased = clamped + T{rounder + bias};
    const Real f = clamped - (biased - T{rounder + bias});
    return exp2_near_zero(f) * bit_cast<Real>(bits(biased) << fraction_bits);
#endif
  }
};

/// For finishing whole rows, where the one exponential is of max - max, and is not used.
template <class T>
struct WithoutExp : Math<T> {
  static SOFTLIGHT_INLINE Vector<T> exp(Vector<T> t, Vector<T> /*rate*/) { return t; }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
