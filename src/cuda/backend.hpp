// The CUDA back end.
#pragma once

#include <cstddef>

#include "core/dropout.hpp"
#include "core/problem.hpp"

namespace softlight::cuda {

class Runner;

/// That for the context's stream on its device, which is opened on first use. Every kernel is
/// reached through it, which is what lets `prepare` stand in for a GPU.
Runner& runner_for(const Context& context);

/// Both take a problem with at least one row.
void run(const Problem& problem, const Context& context);
std::size_t workspace_size(const Problem& problem, const Context& context);

/// For at least one element.
void draw_mask(const MaskProblem& problem, const Context& context);

}  // namespace softlight::cuda
