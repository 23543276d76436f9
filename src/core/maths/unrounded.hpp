// Where the options allow, uses the stored values or their negatives as the scores. They are then
// compared and subtracted with no rounding before.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::ops {

/// z is the score times `stretch`, over the temperature.
template <class Real>
struct Unrounded {
  Real gain;
  Real softcap;
  Real stretch;
  Real chain;  // from z to x, but for the temperature and the cap's slope
};

}  // namespace softlight::ops
