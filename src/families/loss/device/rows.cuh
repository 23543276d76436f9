// The per-row step of a loss, with a thread for each row. It costs so little beside the pass over
// the logits that one kernel serves all types and options.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"
#include "families/loss/device/arguments.hpp"
#include "families/loss/maths/rows.hpp"

namespace softlight::cuda {

struct DeviceMemory {
  static SOFTLIGHT_INLINE Index read_integer(const ops::RowArray& array, Index offset) {
    if (array.type == ops::Stored::i32) return load_one<Type::i32>(array.data, offset);
    return load_one<Type::i64>(array.data, offset);
  }

  static SOFTLIGHT_INLINE double read(const ops::RowArray& array, Index offset) {
    if (array.type == ops::Stored::f64) return load_one<Type::f64>(array.data, offset);
    if (array.type == ops::Stored::f32) return load_one<Type::f32>(array.data, offset);
    if (array.type == ops::Stored::f16) return load_one<Type::f16>(array.data, offset);
    return load_one<Type::bf16>(array.data, offset);
  }

  static SOFTLIGHT_INLINE void write(const ops::RowArray& array, Index offset, double value) {
    if (array.type == ops::Stored::f64) return store_one<Type::f64>(array.data, offset, value);
    if (array.type == ops::Stored::f32) return store_one<Type::f32>(array.data, offset, value);
    if (array.type == ops::Stored::f16) return store_one<Type::f16>(array.data, offset, value);
    store_one<Type::bf16>(array.data, offset, value);
  }
};

using LossOfRow = ops::LossOfRow<Math<double>, DeviceMemory>;

/// Over the first `count` threads of a warp.
template <int count>
SOFTLIGHT_INLINE ops::LossTerms add_in_warp(ops::LossTerms sums) {
  SOFTLIGHT_UNROLL
  for (int mask = 1; mask < count; mask *= 2) {
    sums = sums + ops::LossTerms{ptx::shuffle_xor(sums.loss, mask),
                                 ptx::shuffle_xor(sums.weight, mask),
                                 ptx::shuffle_xor(sums.shrunk_loss, mask)};
  }
  return sums;
}

SOFTLIGHT_INLINE ops::LossTerms add_in_block(ops::LossTerms own) {
  constexpr int warps = loss_threads / warp_size;
  using Pair = Pack<Type::f64, 2>;
  const unsigned thread = ptx::thread_index<loss_threads>();
  own = add_in_warp<warp_size>(own);
  if (thread % warp_size == 0) {
    const SharedAddress to = ptx::shared_base() + thread / warp_size * loss_warp_bytes;
    const double first[] = {own.loss, own.weight};
    const double second[] = {own.shrunk_loss, 0};
    ptx::store(to, Pair::rounded(first).words);
    ptx::store(to + pack_bytes, Pair::rounded(second).words);
  }
  ptx::sync_block();
  const SharedAddress from = ptx::shared_base() + thread % warps * loss_warp_bytes;
  const Pair first{ptx::load<pack_bytes>(from)};
  const Pair second{ptx::load<pack_bytes>(from + pack_bytes)};
  return add_in_warp<warps>({first.get(0), first.get(1), second.get(0)});
}

template <class Visit>
SOFTLIGHT_INLINE void for_own_rows(const LossArguments& arguments, const Visit& visit) {
  SOFTLIGHT_UNROLL_BY(1)
  for (Index row = Index{ptx::block_index()} * loss_threads + ptx::thread_index<loss_threads>();
       row < arguments.job.rows; row += Index{arguments.groups} * loss_threads) {
    visit(LossOfRow(arguments.job, row));
  }
}

SOFTLIGHT_INLINE void loss_forward(const LossArguments& arguments) {
  const ops::LossRows& job = arguments.job;
  const unsigned thread = ptx::thread_index<loss_threads>();
  ptx::await_earlier_kernels();
  ops::LossTerms sums;
  if (arguments.adds_groups) {
    for (Index group = thread; group < arguments.groups; group += loss_threads) {
      const Index first = ops::LossTerms::count * group;
      sums = sums + ops::LossTerms{load_one<Type::f64>(job.group_sums.data, first),
                                   load_one<Type::f64>(job.group_sums.data, first + 1),
                                   load_one<Type::f64>(job.group_sums.data, first + 2)};
    }
  } else {
    for_own_rows(arguments,
                 [&](const LossOfRow& row) SOFTLIGHT_LAMBDA { sums = sums + row.forward(); });
  }
  sums = add_in_block(sums);
  if (thread != 0) return;
  const Index group = ptx::block_index();
  if (job.group_sums.data != nullptr && arguments.groups > 1 && !arguments.adds_groups) {
    const Index first = ops::LossTerms::count * group;
    store_one<Type::f64>(job.group_sums.data, first, sums.loss);
    store_one<Type::f64>(job.group_sums.data, first + 1, sums.weight);
    store_one<Type::f64>(job.group_sums.data, first + 2, sums.shrunk_loss);
  } else if (group == 0) {
    ops::store_total<Math<double>, DeviceMemory>(job, sums);
  }
}

SOFTLIGHT_INLINE void loss_backward(const LossArguments& arguments) {
  ptx::await_earlier_kernels();
  for_own_rows(arguments, [](const LossOfRow& row) SOFTLIGHT_LAMBDA { row.backward(); });
}

}  // namespace softlight::cuda
