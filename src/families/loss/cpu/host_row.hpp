// The per-row step of a loss, run by one CPU thread.
#pragma once

#include "cpu/scalars.hpp"
#include "families/loss/maths/rows.hpp"

namespace softlight::cpu {

struct Alone {
  static constexpr int size = 1;
  static int member() { return 0; }
  template <class Triple>
  static Triple sum(Triple own) {
    return own;
  }
};

using HostRow = ops::LossOfRow<ScalarMath, HostMemory, Alone>;

}  // namespace softlight::cpu
