// What the kernels on one lane of a tile have in common.
#pragma once

#include "cpu/simd/math.hpp"
#include "cpu/simd/transpose.hpp"
#include "families/sparse/cpu/kernels.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <class T>
SOFTLIGHT_INLINE ops::Coefficients<Vector<T>> splat_all(const ops::Coefficients<double>& numbers) {
  return {Math<T>::constant(numbers.gain), Math<T>::constant(numbers.sharpness),
          Math<T>::constant(numbers.slope), Math<T>::constant(numbers.empty_fill)};
}

template <int first>
struct EveryOther {
  constexpr int operator()(int lane) const { return first + 2 * lane; }
};

/// Lane i of the result combines all lanes of vector i, as a tree.
template <class T, class Combine, int count = lanes<T>>
SOFTLIGHT_INLINE Vector<T> fold_each(Vectors<T, lanes<T>>& vectors, Combine combine,
                                     int first = 0) {
  if constexpr (count == 1) {
    return vectors[first];
  } else {
    const auto low = fold_each<T, Combine, count / 2>(vectors, combine, first);
    const auto high = fold_each<T, Combine, count / 2>(vectors, combine, first + count / 2);
    return combine(shuffle<lanes<T>, EveryOther<0>{}>(low, high),
                   shuffle<lanes<T>, EveryOther<1>{}>(low, high));
  }
}

template <class T, ops::Recipe recipe>
struct LineKernel {
  using Real = Vector<T>;
  using Row = ops::Row<Math<T>, recipe>;
  using State = ops::State<Real>;
  using Finish = typename Row::Finish;
  using Numbers = ops::Coefficients<Real>;
  static constexpr int step = lanes<T>;

  SOFTLIGHT_INLINE LineKernel(const sparse::Line& line, const ops::Coefficients<double>& given)
      : source_(static_cast<const T*>(line.source)),
        grad_(static_cast<const T*>(line.grad)),
        weights_(static_cast<T*>(line.weights)),
        out_(static_cast<T*>(line.out)),
        fields_(static_cast<T*>(line.fields)),
        numbers_(splat_all<T>(given)) {}

  [[nodiscard]] SOFTLIGHT_INLINE T* field(int index) const {
    return fields_ + index * sparse::line_pitch;
  }
  /// Scores, or a saved y.
  [[nodiscard]] SOFTLIGHT_INLINE Real value(int at) const {
    return recipe.reads_scores() ? load(source_ + at) * numbers_.gain : load(source_ + at);
  }
  [[nodiscard]] SOFTLIGHT_INLINE Real grad(int at) const {
    return recipe.reads_grad() ? load(grad_ + at) : Real{};
  }

  const T* source_;
  const T* grad_;
  T* weights_;
  T* out_;
  T* fields_;
  Numbers numbers_;
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
