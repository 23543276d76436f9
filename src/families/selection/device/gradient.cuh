// The gradient of truncated_softmax and of topk_softmax, with what each row kept held fixed.
#pragma once

#include "families/selection/device/row.cuh"

namespace softlight::cuda {

template <Plan plan, SelectionWork work>
class GradientKernel : public SelectionRow<plan> {
 public:
  static SOFTLIGHT_INLINE void run(const SelectionArguments<ArgumentsOf<plan>>& given) {
    GradientKernel(given).differentiate();
  }

 private:
  using Base = SelectionRow<plan>;
  using Base::rows, Base::rule_, Base::settings, Base::vector;
  using Real = typename Base::Real;
  using Integer = typename Base::Integer;
  using Raw = typename Base::Raw;
  using Scores = typename Base::Scores;

  SOFTLIGHT_INLINE explicit GradientKernel(const typename Base::Given& given) : Base(given) {}

  [[nodiscard]] SOFTLIGHT_INLINE double recorded(selection::RecordField field) const {
    return rows().template row_value<ops::record>(0, 0.0, field);
  }

  /// The upstream gradients of a pack's elements. Only those in `kept` need be right.
  SOFTLIGHT_INLINE void load_upstream(Real (&upstream)[vector], [[maybe_unused]] const Raw& raw,
                                      [[maybe_unused]] int offset,
                                      [[maybe_unused]] unsigned kept) const {
    SOFTLIGHT_UNROLL
    for (int index = 0; index < vector; ++index)
      upstream[index] = plan.has(ops::grad) ? raw.grad.get(index) : 0;
    if constexpr (plan.has(selection::values)) {
      SOFTLIGHT_UNROLL_BY(1)
      for (int rank = 0; kept != 0 && rank < settings().top_k; ++rank) {
        const Index within = rows().template row_value<selection::indices>(
                                 0, Index{0}, rank * settings().index_stride) -
                             this->position(offset);
        if (within < 0 || within >= vector) continue;
        const Real own = rows().template row_value<selection::values>(
            0, Real{0}, rank * settings().value_stride);
        kept &= ~(1U << within);
        SOFTLIGHT_UNROLL
        for (int index = 0; index < vector; ++index)
          upstream[index] = within == index ? own : upstream[index];
      }
    }
  }

  SOFTLIGHT_INLINE void differentiate() {
    const auto max = static_cast<Real>(recorded(selection::max_field));
    const auto unit = static_cast<Real>(recorded(selection::unit_field));
    const auto lowest = static_cast<Real>(recorded(selection::lowest_field));
    const auto last = static_cast<Integer>(
        lesser(recorded(selection::last_field), static_cast<double>(this->given_.rows.width)));
    const Real by_lse = rows().template row_value<ops::grad_lse>(0, Real{0}) *
                        static_cast<Real>(recorded(selection::whole_unit_field));
    this->passes_.await_parking();
    if (unit == 0) this->passes_.leave_out();

    // An element's *pull* is the gradient with respect to its logarithm.
    struct Pack {
      Scores scores;
      unsigned kept;
      Real weights[vector];
      Real pulls[vector];
    };
    const auto pack_of = [&](const Raw& raw, int offset) SOFTLIGHT_LAMBDA {
      Pack pack{this->scores_of(raw, offset), 0, {}, {}};
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        const Real score = pack.scores.at[index].value;
        if (score > lowest || (score == lowest && this->position(offset + index) <= last))
          pack.kept |= 1U << index;
        pack.weights[index] = Math<Real>::exp(score - max, rule_.sharpness);
      }
      load_upstream(pack.pulls, raw, offset, pack.kept);
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        const Real pull =
            work.log ? pack.pulls[index] : pack.pulls[index] * (pack.weights[index] * unit);
        pack.pulls[index] = (pack.kept >> index & 1U) != 0 ? pull : 0;
      }
      return pack;
    };
    RunningSum<plan> sum;
    this->passes_.for_each([&](const Raw& raw, int offset) SOFTLIGHT_LAMBDA {
      Pack pack = pack_of(raw, offset);
      sum.add(pack.pulls);
    });
    const Real shared =
        unit * this->team_.all(sum.value(), [](Real a, Real b) SOFTLIGHT_LAMBDA { return a + b; });
    const Real of_kept = by_lse - shared;
    const Real of_others = work.renormalizes ? by_lse + unit * 0 : of_kept;

    this->passes_.template for_each<true>([&](const Raw& raw, int offset) SOFTLIGHT_LAMBDA {
      const Pack pack = pack_of(raw, offset);
      Real results[vector];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        const Real factor = (pack.kept >> index & 1U) != 0 ? of_kept : of_others;
        const Real slope =
            plan.capped ? rule_.slope * pack.scores.at[index].cap_slope : rule_.slope;
        const Real result = ptx::fma(pack.weights[index], factor, pack.pulls[index]) * slope;
        results[index] = (pack.scores.included >> index & 1U) != 0 ? result : 0;
      }
      this->passes_.template store<ops::out>(offset, results);
    });
  }
};

}  // namespace softlight::cuda
