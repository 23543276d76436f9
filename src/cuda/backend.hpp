// The CUDA back end.
#pragma once

#include <cstddef>

#include "core/dropout.hpp"
#include "core/problem.hpp"

namespace softlight::cuda {

class Runner;

/// The runner for the context's device and stream. The device is opened on first use. Every kernel
/// is launched through a runner, which lets `prepare` stand in for a GPU.
Runner& runner_for(const Context& context);

/// Both take a problem with at least one row.
void run(const Problem& problem, const Context& context);
std::size_t workspace_size(const Problem& problem, const Context& context);

/// The mask must have at least one element.
void draw_mask(const MaskProblem& problem, const Context& context);

}  // namespace softlight::cuda
