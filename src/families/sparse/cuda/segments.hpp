// The segments schedule, for entries that are sorted or grouped.
#pragma once

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

/// Also takes ops::Formula::sum, which gives each entry the total of its segment.
void run_segments(const Launcher& launcher, const sparse::SegmentProblem& problem, Scratch scratch);

}  // namespace softlight::cuda::segmented
