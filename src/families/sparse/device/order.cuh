// Finds out whether ids are sorted, for the launches that follow.
#pragma once

#include "families/sparse/device/basics.cuh"

namespace softlight::cuda::segmented {

/// Compares each id of a tile with the next. Whether they are in range does not matter here.
template <Plan plan>
SOFTLIGHT_INLINE void check_order(const OrderArguments& arguments) {
  constexpr int size = size_of(plan.key);
  const int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  if (arguments.first_tile == 0) {
    if (thread == 0) write(arguments.order, Order::sorted);
    ptx::sync_block();
  }
  const Index first = (arguments.first_tile + block_of(arguments)) * plan.tile() + thread;
  const Index stride = arguments.ids.stride * size;
  const char* const ids = static_cast<const char*>(arguments.ids.data) + first * stride;
  Words<size> pairs[plan.run][2];
  SOFTLIGHT_UNROLL
  for (int index = 0; index < plan.run; ++index) {
    const int step = index * plan.threads();
    const bool wanted = first + step + 1 < arguments.entries;
    pairs[index][0] = ptx::load<size>(ids + step * stride, wanted);
    pairs[index][1] = ptx::load<size>(ids + (step + 1) * stride, wanted);
  }
  bool falls = false;
  SOFTLIGHT_UNROLL
  for (const auto& [own, next] : pairs) {
    falls |= widened<plan.key, Index>(own) > widened<plan.key, Index>(next);
  }
  if (falls) write(arguments.order, Order::unsorted);
}

}  // namespace softlight::cuda::segmented
