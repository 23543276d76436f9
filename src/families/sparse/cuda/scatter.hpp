// The scatter schedule, for unsorted keys whose range is small enough to index a table.
#pragma once

#include <cstddef>

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

/// Whether the formula is one that the schedule has, and its table stays in proportion to the
/// entries.
bool suits_scatter(const sparse::SegmentProblem& problem);

/// With many entries, prepared groups end in narrow ids and their buckets' sizes, which save this
/// schedule some work. Returns the bytes of that part, or 0 if there is none.
std::size_t prepared_ids_size(const Launcher& launcher, const Keys& keys);
void prepare_ids(const Launcher& launcher, const Keys& keys, void* groups);

/// For a problem with groups. Gathering entries in sorted order wastes most of each memory access,
/// unless the entries are wide.
bool scatter_beats_groups(const Launcher& launcher, const sparse::SegmentProblem& problem);

void run_scatter(const Launcher& launcher, const sparse::SegmentProblem& problem, Scratch scratch);

}  // namespace softlight::cuda::segmented
