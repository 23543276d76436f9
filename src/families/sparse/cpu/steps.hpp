// The CPU's primitives; see families/sparse/backend.hpp. Their keys have been checked.
#pragma once

#include <memory>

#include "families/sparse/backend.hpp"
#include "families/sparse/cpu/executor.hpp"

namespace softlight::sparse {

/// For keys that are sorted or have groups. Sorted ones are not read if their `heads` are given.
void normalise_in_order(const Executor& executor, const SegmentProblem& problem,
                        const std::uint64_t* heads);
/// For keys in any order. It declines, and writes nothing, where tables would not pay.
bool try_scatter(const Executor& executor, const SegmentProblem& problem);
void match(const Executor& executor, const MatchProblem& problem);
void gather(const Executor& executor, const GatherProblem& problem);
void distinct(const Executor& executor, const DistinctProblem& problem);

/// On a given instruction set, whatever SOFTLIGHT_ISA says.
std::unique_ptr<Backend> cpu_backend(const Context& context, const cpu::InstructionSet& set);

}  // namespace softlight::sparse
