// The CPU back end.
#pragma once

#include <string_view>
#include <vector>

#include "core/dropout.hpp"
#include "core/problem.hpp"

namespace softlight::cpu {

struct Kernels;

/// One build of the kernels, and how this processor should run it.
struct InstructionSet {
  const char* name;  ///< "baseline", "avx2", "avx512" or "neon"
  const Kernels* f32;
  const Kernels* f64;
  /// Whether the last-level cache is so slow to reach that prefetching from it pays.
  bool has_distant_cache = false;
};

/// The instruction sets that this processor runs, from the narrowest to the widest.
std::vector<InstructionSet> supported_instruction_sets();

/// The widest supported one that `cap`, a value of SOFTLIGHT_ISA, allows. Throws for a bad value.
InstructionSet widest_instruction_set(std::string_view cap);

/// Runs a problem with at least one row.
void run(const Problem& problem, const Context& context);

/// The same on a given instruction set, whatever SOFTLIGHT_ISA says.
void run(const Problem& problem, const Context& context, const InstructionSet& set);

/// The number of groups of rows for which a loss's pass leaves terms in `reduction`.
std::int64_t count_panels(const Problem& problem, const InstructionSet& set);

/// Draws a mask with at least one element.
void draw_mask(const MaskProblem& problem, const Context& context);
void draw_mask(const MaskProblem& problem, const Context& context, const InstructionSet& set);

/// The name of the instruction set in use. Throws if SOFTLIGHT_ISA is bad.
const char* instruction_set();

/// What `Context::threads` = 0 stands for. Throws if SOFTLIGHT_NUM_THREADS is bad.
int default_threads();

}  // namespace softlight::cpu
