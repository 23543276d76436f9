// What all sparse kernels use: single numbers in memory, bit masks and a thread's number.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"
#include "families/sparse/device/arguments.hpp"
#include "families/sparse/device/plan.hpp"

namespace softlight::cuda::segmented {

using Wide = unsigned long long;

template <Plan plan>
using RealOf = typename Arithmetic<plan.real>::Real;

template <Plan plan>
using RowOf = ops::Row<Math<RealOf<plan>>, plan.recipe>;

template <int bytes>
struct Unsigned {
  using Word = unsigned;
};

template <>
struct Unsigned<8> {
  using Word = Wide;
};

template <Type type>
using WordOf = typename Unsigned<size_of(type)>::Word;

template <class To, class From>
SOFTLIGHT_INLINE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  ptx::copy_bytes<sizeof(To)>(&to, &from);
  return to;
}

/// Any value of 4, 8 or 16 bytes; all zeros unless `wanted`.
template <class Value, class Address>
SOFTLIGHT_INLINE Value read(Address address, bool wanted = true) {
  return same_bits<Value>(ptx::load<sizeof(Value)>(address, wanted));
}

template <class Value, class Address>
SOFTLIGHT_INLINE void write(Address address, const Value& value) {
  ptx::store(address, same_bits<Words<sizeof(Value)>>(value));
}

template <Type type, class Real>
SOFTLIGHT_INLINE Real widened(const Words<size_of(type)>& words) {
  return Pack<type, 1>{words}.get(0);
}

template <Type type, class Real>
SOFTLIGHT_INLINE Words<size_of(type)> rounded(Real value) {
  const Real values[1] = {value};
  return Pack<type, 1>::rounded(values).words;
}

/// Whether 0 <= position < size.
SOFTLIGHT_INLINE bool within(Index position, Index size) {
  return static_cast<Wide>(position) < static_cast<Wide>(size);
}

/// A mask of the low `count` bits. `count` may be any number.
SOFTLIGHT_INLINE unsigned low_bits(Index count) {
  return count >= 32 ? ~0U : (1U << greater<Index>(count, 0)) - 1U;
}

/// Calls `use` for each of the low `count` bits that is set. Pinning the mask makes the compiler
/// derive seven predicates at a time from it, instead of keeping each alive between uses.
template <int count, bool falling = false, class Use>
SOFTLIGHT_INLINE void for_each_bit(unsigned mask, const Use& use) {
  mask = ptx::pin(mask);
  SOFTLIGHT_UNROLL
  for (int turn = 0; turn < count; ++turn) {
    const int index = falling ? count - 1 - turn : turn;
    if ((mask & (1U << index)) != 0) use(index);
  }
}

/// The entry at a sorted position. An order may have come back from the caller, so check it.
template <Type order>
SOFTLIGHT_INLINE Index entry_at(const char* data, Index position, bool wanted = true) {
  if constexpr (order == Type::absent) {
    return position;
  } else {
    return static_cast<Index>(read<WordOf<order>>(data + position * size_of(order), wanted));
  }
}

/// A call is a chain of short kernels, so each is launched while the one before still runs.
template <auto body, class Arguments>
SOFTLIGHT_INLINE void in_turn(const Conditional<Arguments>& launch) {
  ptx::await_earlier_kernels();
  ptx::let_later_kernels_start();
  const auto& [order, wanted] = launch.condition;
  if (order == nullptr || read<Order>(order) == wanted) body(launch.arguments);
}

template <class Arguments>
SOFTLIGHT_INLINE Index block_of(const Arguments& arguments) {
  return arguments.first_block + ptx::block_index();
}

/// For kernels that give each thread one item.
template <Plan plan, class Arguments>
SOFTLIGHT_INLINE Index item_of(const Arguments& arguments) {
  return block_of(arguments) * plan.threads() + ptx::thread_index<plan.threads()>();
}

/// Clears whole packs. A barrier must follow.
template <Plan plan>
SOFTLIGHT_INLINE void clear_shared(SharedAddress start, int bytes) {
  const int own = static_cast<int>(ptx::thread_index<plan.threads()>()) * pack_bytes;
  SOFTLIGHT_UNROLL_BY(1)
  for (int at = own; at < bytes; at += plan.threads() * pack_bytes) {
    ptx::store<pack_bytes>(start + at, {});
  }
}

template <class Real, class Arguments>
SOFTLIGHT_INLINE const ops::Coefficients<Real>& coefficients_of(const Arguments& arguments) {
  if constexpr (sizeof(Real) == 4) {
    return arguments.narrow;
  } else {
    return arguments.wide;
  }
}

}  // namespace softlight::cuda::segmented
