// Prefix sums of counts.
#pragma once

#include "families/sparse/device/basics.cuh"

namespace softlight::cuda::segmented {

template <class Count>
struct Scanned {
  Count before;  // the sum over the threads before this one
  Count total;
};

/// An inclusive prefix sum over the first `lanes` of a warp.
template <int lanes, class Count>
SOFTLIGHT_INLINE Count scan_lanes(Count sum, int place) {
  SOFTLIGHT_UNROLL
  for (int step = 1; step < lanes; step *= 2) {
    const Count before = ptx::shuffle(sum, place - step);
    if (step <= place) sum += before;
  }
  return sum;
}

/// `scratch` has 8 bytes for each warp, and may be used again only after another barrier.
template <Plan plan, class Count>
SOFTLIGHT_INLINE Scanned<Count> scan_block(Count own, SharedAddress scratch) {
  const int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  const int place = thread % warp_size;
  const int warp = thread / warp_size;
  const Count through = scan_lanes<warp_size>(own, place);
  if (place == warp_size - 1) write(scratch + warp * 8, through);
  ptx::sync_block();
  const auto of_warp = read<Count>(scratch + place * 8, place < plan.warps);
  const Count warps_through = scan_lanes<plan.warps>(of_warp, place);
  return {ptx::shuffle(warps_through - of_warp, warp) + (through - own),
          ptx::shuffle(warps_through, plan.warps - 1)};
}

template <Plan plan>
SOFTLIGHT_INLINE void scan_rows(const ScanArguments& arguments) {
  constexpr int run = plan.run;
  const int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  char* const row = arguments.counts + block_of(arguments) * (arguments.length + 1) * 8;
  Index done = 0;
  for (Index start = 0; start < arguments.length; start += plan.tile()) {
    const Index first = start + thread * run;
    Index counts[run];
    Index sum = 0;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      counts[index] = read<Index>(row + (first + index) * 8, first + index < arguments.length);
      sum += counts[index];
    }
    const auto scanned = scan_block<plan>(sum, ptx::shared_base());
    sum = done + scanned.before;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      if (first + index < arguments.length) write(row + (first + index) * 8, sum);
      sum += counts[index];
    }
    done += scanned.total;
    ptx::sync_block();
  }
  if (thread == 0) write(row + arguments.length * 8, done);
}

}  // namespace softlight::cuda::segmented
