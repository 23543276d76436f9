// The commonest calls skip tiles: a kernel takes a thread's rows from one array to the other.
#pragma once

#include <cstdint>

#include "cpu/job.hpp"

namespace softlight::cpu {

/// The kernel for a job, or null if it needs tiles. The choice depends on addresses only for rows
/// of one tile, which get the same bits both ways.
Pipeline choose_pipeline(const Job& job);

/// Runs panels [first, last).
void run_pipeline(const Job& job, Pipeline pipeline, std::int64_t first, std::int64_t last);

}  // namespace softlight::cpu
