// Stored elements in registers, and their conversion to and from the arithmetic's type.
#pragma once

#include "cuda/device/plan.hpp"
#include "cuda/device/ptx.cuh"

namespace softlight::cuda {

/// Rounds to odd, so that a later rounding to 16 bits gives the same result as a single one would.
SOFTLIGHT_INLINE float narrow_for_16_bits(double value) {
  const float truncated = ptx::truncate_to_float(value);
  return truncated == value ? truncated : ptx::float_from_bits(ptx::bits_of(truncated) | 1U);
}

SOFTLIGHT_INLINE float narrow_for_16_bits(float value) { return value; }

SOFTLIGHT_INLINE unsigned round_to_bf16_by_hand(float value) {
  const unsigned bits = ptx::bits_of(value);
  return value == value ? (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16 : 0x7fffU;
}

template <Type type>
SOFTLIGHT_INLINE unsigned round_to_pair(float low, float high) {
  if constexpr (type == Type::f16) {
    return ptx::round_to_f16_pair(low, high);
  } else if constexpr (ptx::has_bf16) {
    return ptx::round_to_bf16_pair(low, high);
  } else {
    return round_to_bf16_by_hand(low) | (round_to_bf16_by_hand(high) << 16);
  }
}

template <Type type, int count>
struct Pack {
  static constexpr int size = size_of(type);
  static constexpr int bytes = size * count;

  Words<bytes> words;

  /// All 0, or all -inf.
  static SOFTLIGHT_INLINE Pack filled(bool minus_infinity) {
    Pack pack;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < (bytes + 3) / 4; ++index) {
      unsigned bits = index % 2 == 0 ? 0U : 0xfff00000U;
      if constexpr (type == Type::f32) bits = 0xff800000U;
      if constexpr (type == Type::bf16) bits = 0xff80ff80U;
      if constexpr (type == Type::f16) bits = 0xfc00fc00U;
      pack.words.word[index] = minus_infinity ? bits : 0U;
    }
    return pack;
  }

  /// Rounds each value once, to nearest even.
  template <class Real>
  static SOFTLIGHT_INLINE Pack rounded(const Real (&values)[count]) {
    Pack pack;
    unsigned* word = pack.words.word;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; index += size == 2 ? 2 : 1) {
      if constexpr (type == Type::f64) {
        const unsigned long long bits = ptx::bits_of(static_cast<double>(values[index]));
        word[2 * index] = static_cast<unsigned>(bits);
        word[2 * index + 1] = static_cast<unsigned>(bits >> 32);
      } else if constexpr (type == Type::f32) {
        word[index] = ptx::bits_of(static_cast<float>(values[index]));
      } else {
        const float high = count > 1 ? narrow_for_16_bits(values[(index + 1) % count]) : 0.0F;
        word[index / 2] = round_to_pair<type>(narrow_for_16_bits(values[index]), high);
      }
    }
    return pack;
  }

  [[nodiscard]] SOFTLIGHT_INLINE auto get(int index) const {
    const unsigned* word = words.word;
    if constexpr (type == Type::f64) {
      const unsigned long long high = word[2 * index + 1];
      return ptx::double_from_bits((high << 32) | word[2 * index]);
    } else if constexpr (type == Type::f32) {
      return ptx::float_from_bits(word[index]);
    } else if constexpr (type == Type::bf16) {
      const unsigned pair = word[index / 2];
      return ptx::float_from_bits(index % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
    } else if constexpr (type == Type::f16) {
      return ptx::widen_f16(word[index / 2], index % 2);
    } else if constexpr (type == Type::byte) {
      return word[index / 4] & (0xffU << (index % 4 * 8));  // only whether it is 0 counts
    } else if constexpr (type == Type::i32) {
      return static_cast<long long>(static_cast<int>(word[index]));
    } else {
      const unsigned long long high = word[2 * index + 1];
      return static_cast<long long>((high << 32) | word[2 * index]);
    }
  }

  /// For a pair of 16-bit elements: takes the element-wise maximum with `other`.
  SOFTLIGHT_INLINE void raise(unsigned other) {
    unsigned& own = words.word[0];
    own =
        type == Type::f16 ? ptx::max_of_f16_pairs(own, other) : ptx::max_of_bf16_pairs(own, other);
  }

  [[nodiscard]] SOFTLIGHT_INLINE Words<size> element(int index) const {
    Words<size> one;
    one.word[0] = words.word[index * size / 4] >> (index * size % 4 * 8);
    if constexpr (size == 8) one.word[1] = words.word[2 * index + 1];
    return one;
  }

  /// Elements must be set in order.
  SOFTLIGHT_INLINE void set_element(int index, const Words<size>& one) {
    unsigned& word = words.word[index * size / 4];
    const int shift = index * size % 4 * 8;
    word = shift == 0 ? one.word[0] : word | (one.word[0] << shift);
    if constexpr (size == 8) words.word[2 * index + 1] = one.word[1];
  }
};

/// One element of an array; 0 unless it is `wanted`.
template <Type type>
SOFTLIGHT_INLINE auto load_one(const char* array, long long index, bool wanted = true) {
  using One = Pack<type, 1>;
  return One{ptx::load<One::bytes>(array + index * One::bytes, wanted)}.get(0);
}

template <Type type, class Real>
SOFTLIGHT_INLINE void store_one(char* array, long long index, Real value) {
  const Real values[] = {value};
  ptx::store(array + index * Pack<type, 1>::bytes, Pack<type, 1>::rounded(values).words);
}

/// An operand that a plan lacks takes the source's type, so that code which is not used compiles.
template <Plan plan, ops::Operand operand, int count>
using PackOf = Pack<plan.type[plan.has(operand) ? operand : ops::source], count>;

/// As ptx::load and ptx::store, for packs of any size: an operand may be wider than the main ones.
template <int bytes>
SOFTLIGHT_INLINE Words<bytes> load_words(const char* address, bool wanted, Words<bytes> words) {
  if constexpr (bytes <= pack_bytes) {
    return ptx::load(address, wanted, words);
  } else {
    SOFTLIGHT_UNROLL
    for (int first = 0; first < bytes / 4; first += 4) {
      unsigned* word = words.word + first;
      const auto part = ptx::load<pack_bytes>(address + first * 4, wanted,
                                              {{word[0], word[1], word[2], word[3]}});
      SOFTLIGHT_UNROLL
      for (int index = 0; index < 4; ++index) word[index] = part.word[index];
    }
    return words;
  }
}

template <int bytes>
SOFTLIGHT_INLINE void store_words(char* address, const Words<bytes>& words) {
  if constexpr (bytes <= pack_bytes) {
    ptx::store(address, words);
  } else {
    SOFTLIGHT_UNROLL
    for (int first = 0; first < bytes / 4; first += 4) {
      const unsigned* word = words.word + first;
      ptx::store<pack_bytes>(address + first * 4, {{word[0], word[1], word[2], word[3]}});
    }
  }
}

}  // namespace softlight::cuda
