// The scatter schedule, for unsorted keys that can number a table.
#pragma once

#include <cstddef>

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

/// Whether the formula is one that the schedule has, and its table stays in proportion to the
/// entries.
bool suits_scatter(const sparse::SegmentProblem& problem);

/// Groups of many entries end in what saves the schedule some work: narrow ids, and the sizes of
/// their buckets. This is 0 for other keys.
std::size_t prepared_ids_size(const Launcher& launcher, const Keys& keys);
void prepare_ids(const Launcher& launcher, const Keys& keys, void* groups);

/// For a problem with groups. Taking entries in their order wastes most of each access to memory,
/// unless they are wide.
bool scatter_beats_groups(const Launcher& launcher, const sparse::SegmentProblem& problem);

void run_scatter(const Launcher& launcher, const sparse::SegmentProblem& problem, Scratch scratch);

}  // namespace softlight::cuda::segmented
