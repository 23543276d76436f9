// Feeds the fuzz target seeded bytes, with any compiler: seeded_fuzz FIRST_SEED COUNT. It fails too
// if some entry point hardly ever accepts or refuses a call, since that would test little.
#include <cstdio>
#include <cstdlib>

#include "fuzz/arena.hpp"
#include "support/random.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size);

int main(int count, char** words) {
  if (count != 3) return std::puts("give the first seed and the number of seeds");
  const long first = std::strtol(words[1], nullptr, 10);
  const long seeds = std::strtol(words[2], nullptr, 10);
  for (long seed = first; seed < first + seeds; ++seed) {
    // So that the last line names the seed of a crash.
    std::printf("\rseed %ld", seed);
    std::fflush(stdout);
    softlight::test::Random random(seed);
    std::vector<std::uint8_t> bytes(1024);
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random.bits());
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
  bool lopsided = false;
  for (const auto& [name, tally] : softlight::fuzz::tallies()) {
    std::printf("\n%s: %ld accepted, %ld refused", name.c_str(), tally.accepted, tally.refused);
    lopsided =
        lopsided || tally.accepted * 10 < tally.refused || tally.refused * 100 < tally.accepted;
  }
  std::puts("");
  return lopsided && seeds >= 1000 ? 1 : 0;
}
