// The kernel that adds up the terms of groups of rows. It is cheap, so one kernel serves all types.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"
#include "cuda/device/total.hpp"

namespace softlight::cuda {

struct DeviceMemory {
  static SOFTLIGHT_INLINE Index read_integer(const ops::RowArray& array, Index offset) {
    if (array.type == ops::Stored::boolean) return load_one<Type::byte>(array.data, offset);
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

/// Neighbouring threads: one, a warp or the block.
template <int members>
struct LossTeam {
  static constexpr int size = members;

  static SOFTLIGHT_INLINE int member() { return ptx::thread_index<loss_threads>() % members; }

  template <class Triple>
  static SOFTLIGHT_INLINE Triple sum(Triple own) {
    own = sum_in_warp<lesser(members, warp_size)>(own);
    if constexpr (members > warp_size) {
      constexpr int warps = members / warp_size;
      using Pair = Pack<Type::f64, 2>;
      const unsigned thread = ptx::thread_index<loss_threads>();
      if (thread % warp_size == 0) {
        const SharedAddress to = ptx::shared_base() + thread / warp_size * loss_warp_bytes;
        const auto& [first, second, third] = own;
        ptx::store(to, Pair::rounded({first, second}).words);
        ptx::store(to + pack_bytes, Pair::rounded({third, third}).words);
      }
      ptx::sync_block();
      const SharedAddress from = ptx::shared_base() + thread % warps * loss_warp_bytes;
      const Pair low{ptx::load<pack_bytes>(from)};
      const Pair high{ptx::load<pack_bytes>(from + pack_bytes)};
      own = sum_in_warp<warps>(Triple{low.get(0), low.get(1), high.get(0)});
      ptx::sync_block();  // before the next sum
    }
    return own;
  }

 private:
  template <int count, class Triple>
  static SOFTLIGHT_INLINE Triple sum_in_warp(Triple sums) {
    SOFTLIGHT_UNROLL
    for (int mask = 1; mask < count; mask *= 2) {
      const auto [first, second, third] = sums;
      sums = sums + Triple{ptx::shuffle_xor(first, mask), ptx::shuffle_xor(second, mask),
                           ptx::shuffle_xor(third, mask)};
    }
    return sums;
  }
};

using WideTerms = ops::LossTerms<double>;

SOFTLIGHT_INLINE void store_group_terms(char* terms, Index group, const WideTerms& sums) {
  const Index first = WideTerms::count * group;
  store_one<Type::f64>(terms, first, sums.loss);
  store_one<Type::f64>(terms, first + 1, sums.weight);
  store_one<Type::f64>(terms, first + 2, sums.shrunk_loss);
}

SOFTLIGHT_INLINE void loss_total(const TotalArguments& arguments) {
  constexpr int at_once = 4;
  const unsigned thread = ptx::thread_index<loss_threads>();
  const Index stride = Index{arguments.blocks} * loss_threads;
  if (arguments.blocks > 1) ptx::let_later_kernels_start();
  ptx::await_earlier_kernels();
  WideTerms sums;
  SOFTLIGHT_UNROLL_BY(1)
  for (Index first = Index{ptx::block_index()} * loss_threads + thread; first < arguments.groups;
       first += at_once * stride) {
    SOFTLIGHT_UNROLL
    for (int turn = 0; turn < at_once; ++turn) {
      const Index group = first + turn * stride;
      const auto at = [&](int place) SOFTLIGHT_LAMBDA {
        return load_one<Type::f64>(arguments.terms, WideTerms::count * group + place,
                                   group < arguments.groups);
      };
      sums = sums + WideTerms{at(0), at(1), at(2)};
    }
  }
  sums = LossTeam<loss_threads>::sum(sums);
  if (thread != 0) return;
  if (arguments.blocks > 1) return store_group_terms(arguments.sums, ptx::block_index(), sums);
  ops::store_total<Math<double>, DeviceMemory>(arguments.total, sums);
}

}  // namespace softlight::cuda
