// Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"), and how dropout
// reads it: element e takes 16-bit lane e % 8 of the block at counter (e / 8, offset).
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::ops {

enum class Dropout : unsigned char {
  none,
  drawn,             // from a seed that the host knows
  drawn_from_array,  // from a seed on the device
  byte_mask,
  bit_mask,
};

inline constexpr int draws_in_a_block = 8;
inline constexpr int philox_rounds = 10;
inline constexpr unsigned philox_multipliers[] = {0xD2511F53U, 0xCD9E8D57U};
inline constexpr unsigned philox_key_steps[] = {0x9E3779B9U, 0xBB67AE85U};

struct PhiloxBlock {
  unsigned word[4];
};

/// The keys of the rounds.
struct PhiloxKeys {
  unsigned word[philox_rounds][2];
};

SOFTLIGHT_INLINE PhiloxKeys philox_keys(unsigned long long key) {
  constexpr unsigned step0 = philox_key_steps[0];
  constexpr unsigned step1 = philox_key_steps[1];
  PhiloxKeys keys{};
  SOFTLIGHT_UNROLL
  for (unsigned round = 0; round < philox_rounds; ++round) {
    keys.word[round][0] = static_cast<unsigned>(key) + round * step0;
    keys.word[round][1] = static_cast<unsigned>(key >> 32) + round * step1;
  }
  return keys;
}

/// The counter is `block`, then `offset`, each with its low word first. `multiply(a, b)` gives the
/// 64-bit product of two words.
template <class Multiply>
SOFTLIGHT_INLINE PhiloxBlock philox(unsigned long long block, unsigned long long offset,
                                    const PhiloxKeys& keys, const Multiply& multiply) {
  using Wide = unsigned long long;
  const auto low = [](Wide value) { return static_cast<unsigned>(value); };
  const auto high = [](Wide value) { return static_cast<unsigned>(value >> 32); };
  constexpr unsigned multiplier0 = philox_multipliers[0];
  constexpr unsigned multiplier1 = philox_multipliers[1];

  PhiloxBlock state{{low(block), high(block), low(offset), high(offset)}};
  SOFTLIGHT_UNROLL
  for (const auto& key : keys.word) {
    const Wide first = multiply(state.word[0], multiplier0);
    const Wide second = multiply(state.word[2], multiplier1);
    state = {{high(second) ^ state.word[1] ^ key[0], low(second),
              high(first) ^ state.word[3] ^ key[1], low(first)}};
  }
  return state;
}

SOFTLIGHT_INLINE PhiloxBlock philox(unsigned long long block, unsigned long long offset,
                                    unsigned long long key) {
  return philox(block, offset, philox_keys(key),
                [](unsigned long long a, unsigned b) { return a * b; });
}

SOFTLIGHT_INLINE unsigned draw(const PhiloxBlock& block, int lane) {
  return (block.word[lane / 2] >> (lane % 2 * 16)) & 0xffffU;
}

/// Bit i is set if lane i is kept: if it is not under `threshold`, which is at most 65536.
SOFTLIGHT_INLINE unsigned kept_bits(const PhiloxBlock& block, unsigned threshold) {
  unsigned bits = 0;
  SOFTLIGHT_UNROLL
  for (int lane = 0; lane < draws_in_a_block; ++lane) {
    if (draw(block, lane) >= threshold) bits |= 1U << lane;
  }
  return bits;
}

}  // namespace softlight::ops
