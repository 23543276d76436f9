// Where the cases run. A target's name ends each test's name: `cpu_avx2_rows`, `emulated_split`,
// `gpu_cluster`. Only tests that need a real GPU have "gpu" in their name.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/backend.hpp"
#include "support/cuda_backend.hpp"

namespace softlight::test {

enum class Machine : std::uint8_t { cpu, emulation, gpu };

/// The kinds of GPU plan that run different code.
enum class Family : std::uint8_t { resident, cluster, staged, split, columns, split_columns };
inline constexpr int family_count = 6;

const char* name_of(Family family);
Family family_of(const cuda::Plan& plan);

/// Chooses a legal plan of `family` by the operation and types. The tests thus meet many team
/// sizes, while calls that differ only in their values share a kernel.
PlanChooser chooser_of(Family family);

struct Target {
  std::string name;
  Machine machine = Machine::cpu;
  /// On the CPU, these are all tried in turn.
  std::vector<cpu::InstructionSet> instruction_sets = {};
  /// On a GPU; without one, the planner decides.
  std::optional<Family> family = std::nullopt;
  /// Rows run down the columns of memory.
  bool transposed = false;
  /// Which share of a long list of cases is this target's, out of `turns`.
  int turn = 0;
  int turns = 1;
  /// Of the usual rows: odd, and long enough to cross the seams of the schedule.
  std::int64_t width = 203;
  /// Which cases of a list it runs, where several tests share them on one schedule.
  int slice = 0;
  int slices = 1;
};

inline std::ostream& operator<<(std::ostream& out, const Target& target) {
  return out << target.name;
}

/// Each emulated kernel must be compiled, so by default a test runs there on a third of the
/// families. Its name picks which.
bool needs_more_effort(const Target& target, std::string_view test);

/// The emulation and the GPU.
std::vector<Target> accelerated_targets();
/// Each family of plans, on the emulation and on the GPU.
std::vector<Target> family_targets();
/// For tests that are slow to emulate: by default, only those on the GPU.
std::vector<Target> costly_family_targets();
/// Each family, and each instruction set with rows either way.
std::vector<Target> schedule_targets();
/// Each instruction set, the emulation and the GPU.
std::vector<Target> planned_targets();
/// All the instruction sets as one target.
Target cpu_target();
/// `cpu_target()`, the emulation and the GPU.
std::vector<Target> machine_targets();
/// The emulation and the GPU, each cut into that many turns so that they can run side by side.
std::vector<Target> sliced_targets(int emulation_turns, int gpu_turns);
/// The same targets, with each on a real GPU cut into that many slices.
std::vector<Target> in_slices(const std::vector<Target>& targets, int slices);

}  // namespace softlight::test
