// Tells which calls have options that act on each element. Both planners give those more room.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::ops {

/// `work` is a Problem or a GPU's Plan, and `capped` says whether it has a softcap.
template <class Work>
constexpr bool has_element_options(const Work& work, bool capped) {
  for (int operand = main_operand_count; operand < element_operand_count; ++operand) {
    if (work.has(static_cast<Operand>(operand))) return true;
  }
  return work.has_range() || capped;
}

}  // namespace softlight::ops
