// core/maths/philox.hpp on vectors, with a block in each 64-bit lane.
#pragma once

#include "core/maths/philox.hpp"
#include "cpu/kernels.hpp"
#include "cpu/simd/vector.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// One word of each block. The high half of a lane is unused.
using PhiloxWords = Vector<std::uint64_t>;

SOFTLIGHT_INLINE PhiloxWords multiply_low_halves(PhiloxWords words, std::uint64_t multiplier) {
  const PhiloxWords factor = splat(multiplier);
#ifdef __AVX512F__
  return PhiloxWords(_mm512_mul_epu32(__m512i(words), __m512i(factor)));
#elif defined(__AVX2__)
  return PhiloxWords(_mm256_mul_epu32(__m256i(words), __m256i(factor)));
#elif defined(__SSE2__)
  return PhiloxWords(_mm_mul_epu32(__m128i(words), __m128i(factor)));
#else
  return (words & 0xffffffffU) * factor;
#endif
}

/// Lanes of two vectors in turn, out of one half of each.
template <int half>
struct Alternate {
  constexpr int operator()(int lane) const {
    return lane % 2 * lanes<std::uint64_t> + (half * lanes<std::uint64_t> + lane) / 2;
  }
};

inline void draw(const DropoutKey& given, Index first_block, Index blocks, std::uint8_t* kept) {
  using Draws = Vector<std::uint16_t>;
  constexpr int count = lanes<std::uint64_t>;
  constexpr std::uint32_t largest_draw = 0xffff;
  const DropoutKey dropout_key = given;
  const Draws threshold = splat(static_cast<std::uint16_t>(dropout_key.threshold));
  const Draws one = splat<std::uint16_t>(dropout_key.threshold > largest_draw ? 0 : 1);
  const auto write = [&](PhiloxWords words) SOFTLIGHT_LAMBDA {
    const Draws flags = Draws(words) >= threshold ? one : Draws{};
    store(kept, __builtin_convertvector(flags, Vector<std::uint8_t, lanes<std::uint16_t>>));
    kept += lanes<std::uint16_t>;
  };

  PhiloxWords counter = lane_numbers<std::uint64_t>() + static_cast<std::uint64_t>(first_block);
  for (Index done = 0; done < blocks; done += count, counter += count) {
    PhiloxWords a = counter;
    PhiloxWords b = counter >> 32;
    PhiloxWords c = splat(dropout_key.offset);
    PhiloxWords d = c >> 32;
#pragma GCC unroll 10
    for (std::uint64_t round = 0; round < ops::philox_rounds; ++round) {
      const PhiloxWords first = multiply_low_halves(a, ops::philox_multipliers[0]);
      const PhiloxWords second = multiply_low_halves(c, ops::philox_multipliers[1]);
      a = (second >> 32) ^ b ^ (dropout_key.seed + round * ops::philox_key_steps[0]);
      c = (first >> 32) ^ d ^ ((dropout_key.seed >> 32) + round * ops::philox_key_steps[1]);
      b = second;
      d = first;
    }
    const PhiloxWords low = (a & 0xffffffffU) | b << 32;
    const PhiloxWords high = (c & 0xffffffffU) | d << 32;
    write(shuffle<count, Alternate<0>{}>(low, high));
    write(shuffle<count, Alternate<1>{}>(low, high));
  }
}

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
