// The scatter schedule, for unsorted keys that can number a table.
#pragma once

#include "sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

/// Whether the formula is one that the schedule has, and its table stays in proportion to the
/// entries.
bool suits_scatter(const sparse::SegmentProblem& problem);

void run_scatter(const Launcher& launcher, const sparse::SegmentProblem& problem, Scratch scratch);

}  // namespace softlight::cuda::segmented
