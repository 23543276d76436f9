// Applies a row's own temperature. `Math` is as in core/maths/row.hpp, with `largest`, the largest
// finite number of its type.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::ops {

/// `numbers` for a row at this temperature. An invalid temperature makes every score NaN.
template <class Math, class Real = typename Math::Real>
SOFTLIGHT_INLINE Coefficients<Real> at_temperature(Coefficients<Real> numbers, Real temperature,
                                                   bool may_be_greedy) {
  const Real zero = Math::constant(0.0);
  // Leaves room to multiply by log2(e).
  const Real sharpest = Math::constant(Math::largest / 2);
  const Real inverse = Math::constant(1.0) / temperature;
  Real sharpness = inverse > sharpest ? sharpest : inverse;
  sharpness = temperature > zero ? sharpness : Math::nan();
  sharpness = temperature == Math::infinity() ? Math::nan() : sharpness;
  numbers.slope = sharpness;
  if (may_be_greedy) {
    sharpness = temperature == zero ? Math::infinity() : sharpness;
    numbers.slope = temperature == zero ? zero : numbers.slope;
  }
  numbers.gain = sharpness > zero ? numbers.gain : Math::nan();
  numbers.sharpness = sharpness > zero ? sharpness : Math::constant(1.0);
  return numbers;
}

}  // namespace softlight::ops
