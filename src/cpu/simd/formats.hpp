// The element types, and their conversions to and from the arithmetic's type.
#pragma once

#include "cpu/simd/vector.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <int count>
using Halves = Vector<std::uint16_t, count>;

template <int count>
SOFTLIGHT_INLINE Vector<std::uint32_t, count> extend(Halves<count> halves) {
  using Words = Vector<std::uint32_t, count>;
  // GCC 12 would convert these a half at a time.
#ifdef __AVX512F__
  if constexpr (count == 16) return Words(_mm512_cvtepu16_epi32(__m256i(halves)));
#endif
#ifdef __AVX2__
  if constexpr (count == 8) return Words(_mm256_cvtepu16_epi32(__m128i(halves)));
#endif
  return __builtin_convertvector(halves, Words);
}

struct F16 {
  using Stored = std::uint16_t;

  template <int count>
  static SOFTLIGHT_INLINE Vector<float, count> to_f32(Halves<count> halves) {
#ifdef __F16C__
    if constexpr (count == 4) return _mm_cvtph_ps(__m128i(concat(halves, halves)));
    if constexpr (count == 8) return _mm256_cvtph_ps(__m128i(halves));
#ifdef __AVX512F__
    if constexpr (count == 16) return _mm512_cvtph_ps(__m256i(halves));
#endif
#else
    using Words = Vector<std::uint32_t, count>;
    using Floats = Vector<float, count>;
    const Words words = extend<count>(halves);
    const Words exponent = words & 0x7c00;
    const Words normal = ((words & 0x7fff) << 13) + (112U << 23);
    const auto subnormal = Words(Floats(normal + (1U << 23)) - 0x1p-14F);
    const Words finite = exponent == 0 ? subnormal : normal;
    return Floats((exponent == 0x7c00 ? normal | 0x7f800000 : finite) | (words & 0x8000) << 16);
#endif
  }

  template <int count>
  static SOFTLIGHT_INLINE Halves<count> from_f32(Vector<float, count> floats) {
#ifdef __F16C__
    if constexpr (count == 4) return slice<0, 4>(Halves<8>(_mm_cvtps_ph(floats, 0)));
    if constexpr (count == 8) return Halves<8>(_mm256_cvtps_ph(floats, 0));
#ifdef __AVX512F__
    if constexpr (count == 16) return Halves<16>(_mm512_maskz_cvtps_ph(0xffff, floats, 0));
#endif
#else
    using Words = Vector<std::uint32_t, count>;
    using Floats = Vector<float, count>;
    const Words size = Words(floats) & 0x7fffffff;
    const Words normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // The last place of 0.5 is that of a subnormal f16, so the addition rounds.
    const Words subnormal = Words(Floats(size) + 0.5F) - 0x3f000000;
    Words words = Floats(size) < 0x1p-14F ? subnormal : normal;
    words = Floats(size) < 0x1p16F ? words : Words{} + 0x7c00;
    words = size > 0x7f800000 ? Words{} + 0x7e00 : words;
    return __builtin_convertvector(words | (Words(floats) >> 16 & 0x8000), Halves<count>);
#endif
  }
};

struct BF16 {
  using Stored = std::uint16_t;

  template <int count>
  static SOFTLIGHT_INLINE Vector<float, count> to_f32(Halves<count> halves) {
    return Vector<float, count>(extend<count>(halves) << 16);
  }

  template <int count>
  static SOFTLIGHT_INLINE Halves<count> from_f32(Vector<float, count> floats) {
    using Words = Vector<std::uint32_t, count>;
    const auto words = Words(floats);
    const Words rounded = words + 0x7fff + (words >> 16 & 1);
    // NOLINTNEXTLINE(misc-redundant-expression): rounding could carry a NaN over to a number
    const Words high = (floats == floats ? rounded : words | 0x400000) >> 16;
#ifdef __AVX512F__
    if constexpr (count == 16) return Halves<16>(_mm512_cvtepi32_epi16(__m512i(high)));
#endif
#ifdef __AVX2__
    if constexpr (count == 8) {
      return Halves<8>(_mm_packus_epi32(__m128i(slice<0, 4>(high)), __m128i(slice<4, 4>(high))));
    }
#endif
    return __builtin_convertvector(high, Halves<count>);
  }
};

struct Boolean {
  using Stored = std::uint8_t;

  template <int count>
  static SOFTLIGHT_INLINE Vector<float, count> to_f32(Vector<Stored, count> bytes) {
    using Words = Vector<std::int32_t, count>;
    using Floats = Vector<float, count>;
    // GCC 12 would convert these a lane at a time.
#ifdef __AVX512F__
    if constexpr (count == 16) {
      return __builtin_convertvector(Words(_mm512_cvtepu8_epi32(__m128i(bytes))), Floats);
    }
#endif
#ifdef __AVX2__
    if constexpr (count == 8) {
      const __m128i low = _mm_cvtsi64_si128(bit_cast<std::int64_t>(bytes));
      return __builtin_convertvector(Words(_mm256_cvtepu8_epi32(low)), Floats);
    }
#endif
    if constexpr (count == 4) {  // Each lane picks its byte out of all four; the last, as a sign.
      const Words own = splat<std::int32_t, 4>(bit_cast<std::int32_t>(bytes)) &
                        Words{0xff, 0xff00, 0xff0000, ~0xffffff};
      return __builtin_convertvector(own, Floats);
    }
    return __builtin_convertvector(__builtin_convertvector(bytes, Words), Floats);
  }
};

struct F32 {
  using Stored = float;
};

struct F64 {
  using Stored = double;
};

template <class T>
using OwnFormat = std::conditional_t<is_f32<T>, F32, F64>;

/// Rounds to odd, so that a second rounding gives the same result as a single one would.
SOFTLIGHT_INLINE Vector<float, lanes<double>> round_to_odd(Vector<double> exact) {
  using Floats = Vector<float, lanes<double>>;
  using Words = Vector<std::int32_t, lanes<double>>;
  const Floats nearest = __builtin_convertvector(exact, Floats);
  const auto rounded = __builtin_convertvector(nearest, Vector<double>);
  const auto outward = exact > 0 ? rounded > exact : rounded < exact;
  const Words truncated = Words(nearest) + __builtin_convertvector(outward, Words);  // true is -1
  return Floats(truncated | (__builtin_convertvector(rounded != exact, Words) & 1));
}

/// As many stored elements as a vector of `T` has lanes.
template <class Format, class T>
using Packed = Vector<typename Format::Stored, lanes<T>>;

template <class Format, class T>
SOFTLIGHT_INLINE Vector<T> unpack(Packed<Format, T> packed) {
  if constexpr (std::is_floating_point_v<typename Format::Stored>) {
    return __builtin_convertvector(packed, Vector<T>);
  } else {
    return __builtin_convertvector(Format::template to_f32<lanes<T>>(packed), Vector<T>);
  }
}

template <class Format, class T>
SOFTLIGHT_INLINE Vector<T> read(const typename Format::Stored* array) {
  return unpack<Format, T>(load<typename Format::Stored, lanes<T>>(array));
}

/// Rounds once, to nearest even.
template <class Format, class T>
SOFTLIGHT_INLINE Packed<Format, T> pack(Vector<T> vector) {
  if constexpr (std::is_floating_point_v<typename Format::Stored>) {
    using Result = Packed<Format, T>;
    return __builtin_convertvector(vector, Result);
  } else if constexpr (is_f32<T>) {
    return Format::template from_f32<lanes<T>>(vector);
  } else {
    return Format::template from_f32<lanes<T>>(round_to_odd(vector));
  }
}

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
