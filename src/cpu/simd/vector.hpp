// Vectors of the instruction set being compiled, which SOFTLIGHT_SIMD names.
//
// Everything under simd/ lives in that namespace and calls no inline function or template from
// outside it, unless always inlined: the linker could hand baseline code an AVX copy.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#pragma GCC diagnostic push
#ifndef __clang__  // GCC 12 warns of the undefined vectors in its own header.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/maths/formula.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

using Index = std::int64_t;

#ifdef __AVX512F__
inline constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int vector_bytes = 32;
#else
inline constexpr int vector_bytes = 16;
#endif

template <class T>
inline constexpr int lanes = vector_bytes / sizeof(T);

template <class T, int count>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(count * sizeof(T))));
};

template <class T, int count = lanes<T>>
using Vector = typename VectorOf<T, count>::Type;

template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
inline constexpr int count_of = sizeof(V) / sizeof(Element<V>);

template <class T>
inline constexpr bool is_f32 = std::is_same_v<T, float>;

/// The unsigned integer as wide as `T`.
template <class T>
using Word = std::conditional_t<is_f32<T>, std::uint32_t, std::uint64_t>;

template <class To, class From>
SOFTLIGHT_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

SOFTLIGHT_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

template <class T, int count = lanes<T>>
SOFTLIGHT_INLINE Vector<T, count> splat(T value) {
  return value - Vector<T, count>{};  // unlike adding 0, this keeps -0
}

template <class T, int count = lanes<T>>
SOFTLIGHT_INLINE Vector<T, count> load(const T* from) {
  Vector<T, count> vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class V>
SOFTLIGHT_INLINE void store(Element<V>* to, V vector) {
  // Unlike memcpy, a typed store cannot alias other values, so they stay in their registers.
  // NOLINTNEXTLINE(modernize-use-using): as above
  typedef V Unaligned __attribute__((aligned(sizeof(Element<V>))));
  *reinterpret_cast<Unaligned*>(to) = vector;
}

/// Stores the first `count` lanes, or all if there are fewer.
template <class T>
SOFTLIGHT_INLINE void store_first(T* to, Vector<T> vector, Index count) {
  if (count >= lanes<T>) return store(to, vector);
#ifdef __AVX512F__
  if constexpr (is_f32<T>) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, vector);
  } else {
    _mm512_mask_storeu_pd(to, (1U << count) - 1, vector);
  }
#else
  for (int lane = 0; lane < lanes<T> - 1; ++lane) {
    if (lane < count) to[lane] = vector[lane];
  }
#endif
}

/// Lane i of the result is lane `pick(i)` of `a` followed by `b`.
template <int count, auto pick, class V>
SOFTLIGHT_INLINE auto shuffle(V a, V b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) SOFTLIGHT_LAMBDA {
    return __builtin_shufflevector(a, b, pick(lane)...);
  }(std::make_integer_sequence<int, count>{});
}

template <int first>
struct From {
  constexpr int operator()(int lane) const { return first + lane; }
};

template <int first, int count, class V>
SOFTLIGHT_INLINE Vector<Element<V>, count> slice(V vector) {
  return shuffle<count, From<first>{}>(vector, vector);
}

template <class V>
SOFTLIGHT_INLINE Vector<Element<V>, 2 * count_of<V>> concat(V low, V high) {
  return shuffle<2 * count_of<V>, From<0>{}>(low, high);
}

/// 0, 1, 2, ...
template <class T>
SOFTLIGHT_INLINE Vector<T> lane_numbers() {
  return []<int... lane>(std::integer_sequence<int, lane...>) SOFTLIGHT_LAMBDA {
    return Vector<T>{T{lane}...};
  }(std::make_integer_sequence<int, lanes<T>>{});
}

/// Combines all lanes, as a tree.
template <class V, class Combine>
SOFTLIGHT_INLINE Element<V> fold(V vector, Combine combine) {
  constexpr int half = count_of<V> / 2;
  if constexpr (half == 1) {
    return combine(vector[0], vector[1]);
  } else {
    return fold(combine(slice<0, half>(vector), slice<half, half>(vector)), combine);
  }
}

/// Whether any bit is set.
template <class V>
SOFTLIGHT_INLINE bool any(V mask) {
#ifdef __AVX512F__
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)) != 0;
#elif defined(__AVX2__)
  return _mm256_testz_si256(__m256i(mask), __m256i(mask)) == 0;
#else
  return fold(mask, [](auto a, auto b) SOFTLIGHT_LAMBDA { return a | b; }) != 0;
#endif
}

/// A bit for each lane of a comparison.
template <class V>
SOFTLIGHT_INLINE unsigned lane_bits(V mask) {
  [[maybe_unused]] constexpr bool is_narrow = sizeof(Element<V>) == 4;
#ifdef __AVX512F__
  return is_narrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return is_narrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < count_of<V>; ++lane) bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}

template <class V>
SOFTLIGHT_INLINE Element<V> total(V parts) {
  return fold(parts, [](auto a, auto b) SOFTLIGHT_LAMBDA { return a + b; });
}

/// The largest lane. No lane may be NaN.
template <class V>
SOFTLIGHT_INLINE Element<V> greatest(V vector) {
  return fold(vector, [](auto a, auto b) SOFTLIGHT_LAMBDA { return a > b ? a : b; });
}

/// Calls `body` with the start of each run of `step` in [0, count), where count >= step. The last
/// run ends at `count`, and so may overlap the one before.
template <class Body>
SOFTLIGHT_INLINE void cover(Index count, Index step, Body body) {
  for (Index start = 0; start < count; start += step) body(smaller(start, count - step));
}

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
