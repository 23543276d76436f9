// The first two passes of a large call of the scatter schedule, by way of buckets.
#pragma once

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

inline constexpr int bucket_count_bytes = 4 * most_buckets;

/// Depends only on the numbers of entries and segments, so that prepared counts suit any GPU.
bool fits_buckets(const Launcher& launcher, const ScatterArguments& arguments);
/// The same, for the scatter schedule's `plan` on this GPU.
bool takes_buckets(const Launcher& launcher, const Plan& plan, const ScatterArguments& arguments);

/// Adds each bucket's size to `counts`.
void count_buckets(const Launcher& launcher, Type ids, BucketArguments arguments);
/// Fills in the peaks and the sums. The counts must be ready, and the cursors 0.
void add_by_buckets(const Launcher& launcher, const Plan& plan, BucketArguments arguments);

}  // namespace softlight::cuda::segmented
