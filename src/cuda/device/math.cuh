// The GPU's arithmetic, in the form that ops::Row takes.
#pragma once

#include "core/maths/loss.hpp"
#include "cuda/device/arguments.hpp"
#include "cuda/device/plan.hpp"
#include "cuda/device/ptx.cuh"

namespace softlight::cuda {

template <class Number>
struct Math {
  using Real = Number;
  static constexpr double largest = sizeof(Real) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;

  static SOFTLIGHT_INLINE Real constant(double value) { return static_cast<Real>(value); }
  static SOFTLIGHT_INLINE Real infinity() { return ptx::float_from_bits(0x7f800000U); }
  static SOFTLIGHT_INLINE Real nan() { return ptx::float_from_bits(0x7fffffffU); }
  static SOFTLIGHT_INLINE Real max(Real left, Real right) { return ptx::max(left, right); }
  static SOFTLIGHT_INLINE Real log1p(Real value) { return ptx::log1p(value); }
  static SOFTLIGHT_INLINE Real log(Real value) {
    return ptx::log2(value) * constant(0.693147180559945309417);  // NOLINT(*-use-std-numbers)
  }
  static SOFTLIGHT_INLINE Real abs(Real value) { return ptx::abs(value); }
  static SOFTLIGHT_INLINE Real fma(Real a, Real b, Real c) { return ptx::fma(a, b, c); }
  static SOFTLIGHT_INLINE Real reciprocal(Real value) { return ptx::reciprocal(value); }

  static SOFTLIGHT_INLINE Real exp(Real value, Real rate) {
    if constexpr (sizeof(Real) == 4) {
      constexpr float log2_e = 1.44269504088896340736F;  // NOLINT(modernize-use-std-numbers)
      return ptx::exp2(value * (rate * log2_e));
    } else {
      return ptx::exp(value * rate);
    }
  }
};

template <Type type>
struct Arithmetic {
  using Real = float;
};

template <>
struct Arithmetic<Type::f64> {
  using Real = double;
};

template <Plan plan>
using RealOf = typename Arithmetic<plan.real>::Real;

template <Plan plan>
using RowOf = ops::RowFor<Math<RealOf<plan>>, plan.recipe>;

template <Plan plan>
using ArgumentsOf = Arguments<plan.row_axes + plan.batch_axes + (plan.turning ? 1 : 0)>;

template <class Real, int axis_count>
SOFTLIGHT_INLINE const Numbers<Real>& numbers_of(const Arguments<axis_count>& arguments) {
  if constexpr (sizeof(Real) == 4) {
    return arguments.narrow;
  } else {
    return arguments.wide;
  }
}

/// One value for each row of a pack, or for each of its elements.
template <class Value, int count>
struct PerLane {
  Value lane[count];
};

template <Plan plan>
using StatesOf = PerLane<ops::State<RealOf<plan>>, plan.lanes()>;

SOFTLIGHT_INLINE Index divide(Index number, const Divider& divider) {
  const auto value = static_cast<unsigned long long>(number);
  return static_cast<Index>((ptx::multiply_high(value, divider.magic) + value) >> divider.shift);
}

/// `number` must be in [0, 2^31).
SOFTLIGHT_INLINE int divide(int number, const Divider& divider) {
  const auto value = static_cast<unsigned>(number);
  const auto magic = static_cast<unsigned>(divider.magic >> 32) + 1;
  const auto high = static_cast<unsigned>(ptx::multiply_wide(value, magic) >> 32);
  return static_cast<int>((high + value) >> divider.shift);
}

template <bool narrow>
struct Indexing {
  using Integer = Index;
};

template <>
struct Indexing<true> {
  using Integer = int;
};

/// The type of indices and strides. Their products always have 64 bits.
template <Plan plan>
using IntegerOf = typename Indexing<plan.narrow>::Integer;

template <class Number>
SOFTLIGHT_INLINE constexpr Number lesser(Number left, Number right) {
  return left < right ? left : right;
}

template <class Number>
SOFTLIGHT_INLINE constexpr Number greater(Number left, Number right) {
  return left < right ? right : left;
}

template <class Number>
SOFTLIGHT_INLINE constexpr Number clamp(Number value, Number least, Number most) {
  return lesser(greater(value, least), most);
}

}  // namespace softlight::cuda
