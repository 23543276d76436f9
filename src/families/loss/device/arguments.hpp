// What the kernels beside a loss's pass are told at launch.
#pragma once

#include "cuda/device/plan.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight::cuda {

inline constexpr int loss_threads = ops::LossRows::group_rows;
inline constexpr int loss_warp_bytes = 2 * pack_bytes;  // room for a warp's three sums
inline constexpr int loss_shared_bytes = loss_threads / warp_size * loss_warp_bytes;

struct LossArguments {
  ops::LossRows job;
  int blocks;
};

/// Each block adds up a share of the groups' LossTerms.
struct TotalArguments {
  ops::LossTotal total;
  const char* terms;
  long long groups;
  char* sums;  // where several blocks leave theirs; a single one stores the total
  int blocks;
};

}  // namespace softlight::cuda
