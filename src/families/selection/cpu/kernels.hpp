// The selection kernels of an instruction set. Like cpu/kernels.hpp, this holds plain data only.
#pragma once

#include "cpu/family_kernels.hpp"
#include "cpu/kernels.hpp"

namespace softlight::cpu {

/// Neighbouring scores of one row: a tile's at most.
template <class Real>
struct Run {
  const Real* scores;
  int count;
};

/// A score under `floor` is not kept.
template <class Real>
struct Weighing {
  Real max;
  Real sharpness;
  Real floor;
};

/// The largest scores, whose weights are 1, are counted apart so that the rest keep their digits.
struct Weights {
  double others = 0;
  double largest = 0;
};

/// See GradientKernel, in device/gradient.cuh.
template <class Real>
struct Pulling {
  bool log;
  Real unit;
  Real of_kept;
  Real of_others;
  Real slope;
};

inline constexpr int most_ranked = 32;

template <class Real>
struct SelectionKernels {
  /// Raises `maxima`, which are whole vectors, by the scores in turn. Tells whether one is NaN.
  bool (*raise)(Run<Real> run, Real* maxima, int groups);
  /// Lists the scores from `low` to `high`, with their places in the run, and counts them.
  int (*sift)(Run<Real> run, Real low, Real high, Real* scores, int* places);
  /// Gives each of at most `most_ranked` scores its rank.
  void (*rank)(Run<Real> run, int* ranks);
  /// Sums the weights of the elements that are kept.
  Weights (*add_weights)(Run<Real> run, const Weighing<Real>& how);
  /// See selection::Normaliser::value. `to` may be the scores.
  void (*emit)(Run<Real> run, const Weighing<Real>& how, bool log, Real constant, Real* to);
  double (*add_pulls)(Run<Real> run, const Real* upstream, const Weighing<Real>& how,
                      const Pulling<Real>& pulling);
  void (*emit_gradients)(Run<Real> run, const Real* upstream, const Weighing<Real>& how,
                         const Pulling<Real>& pulling, Real* to);
};

struct SelectionTable {
  SelectionKernels<float> f32;
  SelectionKernels<double> f64;
};

SOFTLIGHT_DECLARE_KERNELS(SelectionTable, selection_kernels)

}  // namespace softlight::cpu
