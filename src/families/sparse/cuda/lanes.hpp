// How the lanes of a step's values are shared out among threads and blocks.
#pragma once

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

/// Fills in the types and the width of `plan`, and returns the arguments that go with them.
ValueArguments describe_values(const sparse::Values& values, Index entries, Plan& plan);

/// The same, with the problem's formula and numbers.
ValueArguments describe_values(const sparse::SegmentProblem& problem, Plan& plan);

}  // namespace softlight::cuda::segmented
