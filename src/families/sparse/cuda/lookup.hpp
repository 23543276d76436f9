// The steps that take one pattern to another: for coalescing, and for a gradient whose pattern is
// not the output's.
#pragma once

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

void run_match(const Launcher& launcher, const sparse::MatchProblem& problem, Scratch scratch);
void run_gather(const Launcher& launcher, const sparse::GatherProblem& problem);
void run_distinct(const Launcher& launcher, const sparse::DistinctProblem& problem,
                  Scratch scratch);

}  // namespace softlight::cuda::segmented
