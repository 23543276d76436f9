// What a divergence's kernel is compiled for, and what it is told at launch.
#pragma once

#include "cuda/device/arguments.hpp"
#include "families/divergence/maths/divergence.hpp"

namespace softlight::cuda {

/// The compile-time choices that the Plan lacks. The Plan has the student's `scaled` and `capped`.
struct DivergenceWork {
  ops::DivergenceKind kind;
  bool measures;  // see DivergenceCall
  bool has_total;
  bool scales_teacher;
  bool caps_teacher;
};

template <class Rows>
struct DivergenceArguments {
  ops::DivergenceNumbers<float> narrow;
  ops::DivergenceNumbers<double> wide;
  char* terms;  // for the total: LossTerms of each warp that leads rows
  const char* mean_factor;
  Rows rows;
};

}  // namespace softlight::cuda
