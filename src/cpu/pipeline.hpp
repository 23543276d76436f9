// The commonest calls skip tiles: a kernel takes a thread's rows from one array to the other.
#pragma once

#include <cstdint>

#include "cpu/job.hpp"

namespace softlight::cpu {

/// The kernel for a job, or null if it needs tiles. Both ways give the same bits, so the choice may
/// depend on addresses.
Pipeline choose_pipeline(const Job& job);

/// Runs panels [first, last).
void run_pipeline(const Job& job, Pipeline pipeline, std::int64_t first, std::int64_t last);

}  // namespace softlight::cpu
