// The launch arguments of the kernel in total.cuh.
#pragma once

#include "core/maths/total.hpp"
#include "cuda/device/plan.hpp"

namespace softlight::cuda {

inline constexpr int loss_threads = 256;
inline constexpr int loss_warp_bytes = 2 * pack_bytes;  // room for a warp's three sums
inline constexpr int loss_shared_bytes = loss_threads / warp_size * loss_warp_bytes;

/// Each block adds up a share of the groups' LossTerms.
struct TotalArguments {
  ops::LossTotal total;
  char* terms;
  long long groups;
  char* sums;  // with several blocks, where each leaves its sums; a single block stores the total
  int blocks;
};

}  // namespace softlight::cuda
