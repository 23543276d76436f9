// The library's Philox and the tests' own, against the published answers and each other.
#include "core/maths/philox.hpp"

#include <gtest/gtest.h>

#include <bit>

#include "support/dropout.hpp"
#include "support/random.hpp"

namespace softlight::test {
namespace {

std::uint64_t wide(std::uint32_t low, std::uint32_t high) {
  return std::uint64_t{high} << 32 | low;
}

TEST(Philox, KnownAnswers) {
  struct Answer {
    PhiloxWords counter;
    std::array<std::uint32_t, 2> key;
    PhiloxWords result;
  };
  constexpr std::uint32_t ones = 0xffffffff;
  for (const auto& [counter, key, result] :
       {Answer{{0, 0, 0, 0}, {0, 0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{ones, ones, ones, ones}, {ones, ones}, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
         {0xa4093822, 0x299f31d0},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}}) {
    EXPECT_EQ(philox_4x32_10(counter, key), result);
    const ops::PhiloxBlock block = ops::philox(wide(counter[0], counter[1]),
                                               wide(counter[2], counter[3]), wide(key[0], key[1]));
    EXPECT_EQ(std::bit_cast<PhiloxWords>(block), result);
  }
}

TEST(Philox, LanesRunFromTheLowHalfOfTheFirstWord) {
  // The first answer's lanes: e8d5 6627 c58d e169 ac4c bc57 dbd8 9b00.
  EXPECT_EQ(drawn_mask({0, 0}, 0.75, 8), (Values{1, 0, 1, 1, 0, 0, 1, 0}));
  EXPECT_EQ(packed(drawn_mask({0, 0}, 0.75, 8)), Values{0b01001101});
  EXPECT_EQ(ops::kept_bits(ops::philox(0, 0, 0), 0xc000), 0b01001101U);
}

TEST(Philox, KeptBitsAgreeAtAnyCounterAndThreshold) {
  Random random(1);
  for (int round = 0; round < 1000; ++round) {
    const Philox seed{random.bits(), random.bits()};
    const std::int64_t block = random.size_up_to(std::int64_t{1} << 58);
    const auto threshold = static_cast<unsigned>(random.between(0, 65536));
    ASSERT_EQ(ops::kept_bits(ops::philox(block, seed.offset, seed.seed), threshold),
              packed(drawn_mask(seed, threshold / 65536.0, 8, 8 * block))[0]);
  }
}

}  // namespace
}  // namespace softlight::test
