// Which operands of a staged plan pass through shared memory, and in what runs.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "cuda/device/plan.hpp"

namespace softlight::cuda {

/// Fills in `staging` and `overwrites` of a plan that has its geometry.
void choose_staging(const Problem& problem, Plan& plan);

/// The rows that no block of `plan` looks beyond; see Plan::has_stretches.
std::int64_t stretch_of(const Problem& problem, const Plan& plan);

/// The groups of rows, each of which goes to one block or cluster.
std::int64_t row_groups(const Problem& problem, const Plan& plan);

}  // namespace softlight::cuda
