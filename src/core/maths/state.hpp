// The state of a part of a row: its maximum and its sums. States merge into that of the whole row.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::ops {

/// For formulas that read scores, `sum` and `dot` are weighted by exp(z - max z), and where ties
/// are counted the maxima are in `ties` instead of `sum`. For those that read a saved y, `sum`
/// only tells an empty row (0) from a live one. Losses give `dot` and `cross` other meanings.
template <class Real>
struct State {
  Real max;
  Real sum;
  Real ties;
  Real dot;
  /// Where scores are weighed: the sum of weight * (s - max), and that of the same times the
  /// gradient (for a log form, of s times the gradient). A score of -inf adds nothing.
  Real moment{};
  Real cross{};
  /// Label smoothing: over the included classes, the sums of the class weight, of that times
  /// (s - max), and of 1. Losses scale some of their sums; see core/maths/loss.hpp.
  Real mass{};
  Real gap{};
  Real count{};

  SOFTLIGHT_INLINE Real& operator[](Field field) {
    switch (field) {
      case Field::max:
        return max;
      case Field::sum:
        return sum;
      case Field::ties:
        return ties;
      case Field::dot:
        return dot;
      case Field::moment:
        return moment;
      case Field::cross:
        return cross;
      case Field::mass:
        return mass;
      case Field::gap:
        return gap;
      default:
        return count;
    }
  }
};

/// Calls `visit(field, place)` for each field that the recipe uses.
template <Recipe recipe, int index = 0, class Visit>
SOFTLIGHT_INLINE void for_each_field(const Visit& visit) {
  if constexpr (index < all_fields) {
    constexpr auto field = static_cast<Field>(index);
    if constexpr (recipe.uses(field)) {
      constexpr int place = recipe.place_of(field);
      visit(field, place);
    }
    for_each_field<recipe, index + 1>(visit);
  }
}

}  // namespace softlight::ops
