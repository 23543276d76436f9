// Which operands of a staged plan pass through shared memory, and in what runs.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "cuda/device/plan.hpp"

namespace softlight::cuda {

/// Fills in `staging` and `overwrites` of a plan that has its geometry.
void choose_staging(const Problem& problem, Plan& plan);

/// The rows in a stretch, whose ends no block crosses; see Plan::has_stretches.
std::int64_t stretch_of(const Problem& problem, const Plan& plan);

/// The number of groups of rows. Each group goes to one block or cluster.
std::int64_t row_groups(const Problem& problem, const Plan& plan);

}  // namespace softlight::cuda
