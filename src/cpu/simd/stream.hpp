// Streaming stores, which bypass the caches and so need not read the lines that they overwrite.
#pragma once

#include "cpu/simd/formats.hpp"
#include "cpu/simd/states.hpp"
#include "cpu/simd/transpose.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// A load waits for an earlier streamed store to the same place in another page, and that store for
/// all the arithmetic before it. So loops over scores stream up to this many vectors at once.
/// Waiting for each vector instead took over four times as long on Ice Lake.
inline constexpr int burst_vectors = 8;
static_assert(group_vectors % burst_vectors == 0);

template <class T>
SOFTLIGHT_INLINE void stream_vector(T* aligned, Vector<T> vector) {
#ifdef __AVX512F__
  _mm512_stream_si512(reinterpret_cast<__m512i*>(aligned), __m512i(vector));
#elif defined(__AVX2__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(aligned), __m256i(vector));
#elif defined(__SSE2__)
  _mm_stream_si128(reinterpret_cast<__m128i*>(aligned), __m128i(vector));
#else
  store(aligned, vector);  // Arm cores switch to streaming by themselves.
#endif
}

/// For an address that is aligned only to a piece. Pieces in a run still fill whole cache lines.
template <class T>
SOFTLIGHT_INLINE void stream_pieces(T* to, Vector<T> vector) {
#ifdef __SSE2__
  static_assert(sizeof(__m128i) == stream_piece_bytes);
  if (reinterpret_cast<std::uintptr_t>(to) % vector_bytes == 0) return stream_vector(to, vector);
  unrolled<lanes<T> / piece<T>>([&](auto i) SOFTLIGHT_LAMBDA {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                     __m128i(slice<i.value * piece<T>, piece<T>>(vector)));
  });
#else
  store(to, vector);
#endif
}

template <class Format, bool streams, class V>
SOFTLIGHT_INLINE void write(typename Format::Stored* array, V results) {
  if constexpr (streams) {
    stream_pieces(array, results);
  } else {
    store(array, pack<Format, Element<V>>(results));
  }
}

inline void fence() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

/// Calls `put(at, vector)` for `count` vectors of `from`, all of which are loaded first.
template <int count, class T, class Put>
SOFTLIGHT_INLINE void burst(const T* from, Put put) {
  Vectors<T, count> vectors;
  unrolled<count>([&](int i) SOFTLIGHT_LAMBDA { vectors[i] = load(from + i * lanes<T>); });
  unrolled<count>([&](int i) SOFTLIGHT_LAMBDA { put(i * lanes<T>, vectors[i]); });
}

/// Streams `count` vectors, if so many are left.
template <class T, int count = 1>
SOFTLIGHT_INLINE void drain(PendingStore& pending) {
  constexpr Index numbers = count * lanes<T>;
  if (__builtin_expect(pending.count < numbers, 1)) return;
  const auto* from = static_cast<const T*>(pending.from);
  auto* to = static_cast<T*>(pending.to);
  burst<count>(
      from, [&](Index at, Vector<T> vector) SOFTLIGHT_LAMBDA { stream_vector(to + at, vector); });
  pending = {from + numbers, to + numbers, pending.count - numbers};
}

template <class T>
void clear(PendingStore pending) {
  while (pending.count != 0) drain<T>(pending);
}

template <class T>
PendingStore stream(Block from, Index lines, Index length, Block to) {
  constexpr Index cache_line = cache_line_bytes / sizeof(T);
  if (from.pitch == length && to.pitch == length) {
    length *= lines;
    lines = 1;
  }
  PendingStore pending{};
  for (Index line = 0; line < lines; ++line) {
    clear<T>(pending);
    const T* input = line_of<T>(from, line);
    T* output = line_of<T>(to, line);
    // Only whole cache lines are streamed: a part of one would go to memory by itself.
    const auto to_edge = -reinterpret_cast<std::uintptr_t>(output) % cache_line_bytes / sizeof(T);
    const Index begin = smaller(static_cast<Index>(to_edge), length);
    const Index end = length - (length - begin) % cache_line;
    pending = {input + begin, output + begin, end - begin};
    if (begin > 0) __builtin_memcpy(output, input, begin * sizeof(T));
    if (end < length) __builtin_memcpy(output + end, input + end, (length - end) * sizeof(T));
  }
  return pending;
}

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
