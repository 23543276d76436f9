// The kernels for the many picks of one row, with a pick in each lane.
#pragma once

#include "core/maths/row_loss.hpp"
#include "cpu/simd/states.hpp"
#include "cpu/simd/transpose.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

class PickKernel {
 public:
  static void values(const PickLines& given) {
    const PickLines lines = given;
    Loss loss = loss_of<ops::Formula::loss>(lines);
    for (Index at = 0; at < lines.count; at += step)
      store(lines.values + at, loss.picked_log_probability(pick_at(lines, at)));
  }

  static bool factors(const PickLines& given, double at_peak, double* to, double* pulls) {
    const PickLines lines = given;
    Loss loss = loss_of<ops::Formula::loss_grad>(lines);
    ops::LossGradients<Real> row{};
    row.at_peak = splat(at_peak);
    ops::Pulls<Real> sums;
    Real kept = splat(1.0);
    for (Index at = 0; at < lines.count; at += step) {
      ops::Pick<Real> pick = pick_at(lines, at);
      const Real share = loss.share_of(pick, load(lines.values + at));
      sums = sums + loss.pulls_of(pick, share);
      auto factor = loss.factor_of(row, pick, share);
      kept *= factor.kept;
      Vectors<double, 2> halves{{factor.kept, factor.added}};
      store(to + 2 * at, interleave<0>(halves));
      store(to + 2 * at + step, interleave<1>(halves));
    }
    pulls[0] += total(sums.peak);
    pulls[1] += total(sums.other);
    pulls[2] += total(sums.depth);
    return any(kept == 0);
  }

 private:
  using Real = Vector<double>;
  using Loss = ops::RowLoss<Math<double>>;
  static constexpr Index step = lanes<double>;

  template <ops::Formula formula>
  static SOFTLIGHT_INLINE Loss loss_of(const PickLines& lines) {
    const SettledRow& row = lines.row;
    Loss::Plain::Whole whole{};
    whole.elements.max = splat(row.max);
    whole.live = splat(row.live);
    whole.fill = splat(row.fill);
    whole.shift = splat(row.shift);
    whole.ratio = splat(row.ratio);
    whole.total = splat(row.total);
    whole.rest = splat(row.rest);
    const ops::Recipe recipe{.formula = formula, .weighs_scores = lines.weighs_scores};
    return Loss(recipe, whole, splat_numbers<double>({lines.numbers}), ops::LossNumbers<Real>{});
  }

  static SOFTLIGHT_INLINE ops::Pick<Real> pick_at(const PickLines& lines, Index at) {
    fetch<3>(lines.scores + at, lines.count * sizeof(double));
    const Real one = splat(1.0);
    return {load(lines.scores + at), one, load(lines.targets + at) < 0 ? Real{} : one};
  }
};

inline constexpr PickKernels pick_kernels{PickKernel::values, PickKernel::factors};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
