#include "cpu/settings.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <thread>

#include "core/environment.hpp"
#include "cpu/kernels.hpp"

namespace softlight::cpu {
namespace {

int available_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

}  // namespace

std::vector<InstructionSet> supported_instruction_sets() {
#ifdef __aarch64__
  return {{"neon", &baseline::f32, &baseline::f64}};
#else
  std::vector<InstructionSet> sets{{"baseline", &baseline::f32, &baseline::f64}};
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool has_distant_cache = __builtin_cpu_is("intel");
  sets.front().has_distant_cache = has_distant_cache;
  // Every processor with AVX2 and FMA has F16C, which Clang 14 cannot test for.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", &avx2::f32, &avx2::f64, has_distant_cache});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", &avx512::f32, &avx512::f64, has_distant_cache});
  }
#endif
  return sets;
#endif
}

InstructionSet widest_instruction_set(std::string_view cap) {
  const std::vector<InstructionSet> sets = supported_instruction_sets();
  if (cap.empty() || cap == sets.back().name) return sets.back();
  constexpr std::array<std::string_view, 3> caps{"baseline", "avx2", "avx512"};
  const auto rank = static_cast<std::size_t>(std::ranges::find(caps, cap) - caps.begin());
  if (rank == caps.size()) {
    throw Error(ErrorKind::value, "SOFTLIGHT_ISA is \"" + std::string(cap) +
                                      "\"; baseline, avx2 and avx512 are allowed");
  }
  return sets[std::min(rank, sets.size() - 1)];
}

const InstructionSet& chosen_instruction_set() {
  static const InstructionSet chosen = widest_instruction_set(environment("SOFTLIGHT_ISA"));
  return chosen;
}

const char* instruction_set() { return chosen_instruction_set().name; }

int parse_thread_count(std::string_view text) {
  if (text.empty()) return 0;
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 1) {
    throw Error(ErrorKind::value, "SOFTLIGHT_NUM_THREADS is \"" + std::string(text) +
                                      "\"; it must be a whole number, 1 or more");
  }
  return count;
}

int threads_from_environment() {
  static const int count = parse_thread_count(environment("SOFTLIGHT_NUM_THREADS"));
  return count;
}

int default_threads() {
  const int count = threads_from_environment();
  // Asked each time: a process may be pinned after its first call, as data loaders are.
  return count > 0 ? count : available_cores();
}

}  // namespace softlight::cpu
