// The per-row step for log-probabilities of many picks, which it takes a vector at a time.
#pragma once

#include <cstdint>

#include "families/loss/maths/job.hpp"

namespace softlight::cpu {

inline constexpr std::int64_t least_vectorised_picks = 32;

/// The classes must have been checked.
void run_many_picks(const ops::LossRows& job, std::int64_t row);

}  // namespace softlight::cpu
