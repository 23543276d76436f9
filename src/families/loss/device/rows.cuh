// The per-row step on a GPU. It is cheap beside the pass, so a kernel serves all types and options.
#pragma once

#include "cuda/device/total.cuh"
#include "families/loss/device/arguments.hpp"
#include "families/loss/maths/rows.hpp"

namespace softlight::cuda {

template <int members, class Visit>
SOFTLIGHT_INLINE void for_own_rows(const LossArguments& arguments, const Visit& visit) {
  constexpr int block_rows = loss_threads / members;
  ptx::await_earlier_kernels();
  SOFTLIGHT_UNROLL_BY(1)
  for (Index row =
           Index{ptx::block_index()} * block_rows + ptx::thread_index<loss_threads>() / members;
       row < arguments.job.rows; row += Index{arguments.blocks} * block_rows) {
    visit(ops::LossOfRow<Math<double>, DeviceMemory, LossTeam<members>>(arguments.job, row));
  }
}

template <int members>
SOFTLIGHT_INLINE void loss_forward(const LossArguments& arguments) {
  WideTerms sums;
  for_own_rows<members>(arguments,
                        [&](const auto& row) SOFTLIGHT_LAMBDA { sums = sums + row.forward(); });
  const ops::LossRows& job = arguments.job;
  if (!job.has_total()) return;
  sums = LossTeam<loss_threads>::sum(sums);
  if (ptx::thread_index<loss_threads>() != 0) return;
  if (job.group_sums.data != nullptr)
    return store_group_terms(job.group_sums.data, ptx::block_index(), sums);
  ops::store_total<Math<double>, DeviceMemory>(job.total, sums);
}

template <int members>
SOFTLIGHT_INLINE void loss_backward(const LossArguments& arguments) {
  for_own_rows<members>(arguments, [](const auto& row) SOFTLIGHT_LAMBDA { row.backward(); });
}

}  // namespace softlight::cuda
