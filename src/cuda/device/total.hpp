// What the kernel of total.cuh is told at launch.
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
  char* sums;  // where several blocks leave theirs; a single one stores the total
  int blocks;
};

}  // namespace softlight::cuda
