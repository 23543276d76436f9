// What the kernels of a loss's per-row step are told at launch.
#pragma once

#include "cuda/device/plan.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight::cuda {

inline constexpr int loss_threads = ops::LossRows::group_rows;
inline constexpr int loss_warp_bytes = 2 * pack_bytes;  // room for a warp's LossTerms
inline constexpr int loss_shared_bytes = loss_threads / warp_size * loss_warp_bytes;

struct LossArguments {
  ops::LossRows job;
  int groups;        // a block takes each,
  bool adds_groups;  // and then one block adds up what they left
};

}  // namespace softlight::cuda
