// Feeds the fuzz target seeded bytes, with any compiler: seeded_fuzz FIRST_SEED COUNT [FOLDER]. It
// fails too if some entry point hardly ever accepts or refuses a call, since that would test
// little. The folder gets the inputs, for libFuzzer to start from.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "fuzz/arena.hpp"
#include "support/random.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size);

namespace {

volatile std::sig_atomic_t current_seed = 0;

/// The process is lost anyway, so this may use what a signal handler should not.
void name_seed(int signal) {
  std::fprintf(stderr, "at seed %d\n", current_seed);  // NOLINT(bugprone-signal-handler)
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

// A sanitizer's report then ends in that signal too.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "abort_on_error=1";
}

int main(int count, char** words) {
  if (count != 3 && count != 4) return std::puts("give the first seed and the number of seeds");
  const long first = std::strtol(words[1], nullptr, 10);
  const long seeds = std::strtol(words[2], nullptr, 10);
  for (const int signal : {SIGABRT, SIGSEGV, SIGFPE}) std::signal(signal, name_seed);
  for (long seed = first; seed < first + seeds; ++seed) {
    current_seed = seed;
    softlight::test::Random random(seed);
    std::vector<std::uint8_t> bytes(1024);
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random.bits());
    if (count == 4) {
      std::filesystem::create_directories(words[3]);
      std::ofstream(std::filesystem::path(words[3]) / std::to_string(seed), std::ios::binary)
          .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
  bool lopsided = false;
  for (const auto& [name, tally] : softlight::fuzz::tallies()) {
    std::printf("%s: %ld accepted, %ld refused\n", name.c_str(), tally.accepted, tally.refused);
    lopsided =
        lopsided || tally.accepted * 10 < tally.refused || tally.refused * 100 < tally.accepted;
  }

  return lopsided && seeds >= 1000 ? 1 : 0;
}
