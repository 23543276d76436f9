// Scores that are the stored values themselves, or their negatives, wherever the options allow. No
// rounding then comes before they are compared or subtracted.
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
