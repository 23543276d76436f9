// Turns finished rows into stored packs. Every option that acts on an element on its way out is
// here.
#pragma once

#include "core/maths/row_loss.hpp"
#include "cuda/device/picks.cuh"

namespace softlight::cuda {

template <Plan plan>
using FinishesOf = PerLane<typename RowOf<plan>::Finish, plan.lanes()>;

/// A thread's sums of `side` over the turns, in a turning plan; and of its rows' losses.
template <Plan plan>
struct SideSums {
  RealOf<plan> of_pack[plan.turning ? plan.packs : 1][plan.vector] = {};
  ops::LossTerms<RealOf<plan>> losses;
};

/// A cursor for each output, all at one position.
template <Plan plan, class Access>
class OutputCursors {
 public:
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;

  SOFTLIGHT_INLINE OutputCursors(const Access& access, const Rows<plan>& rows, Index position,
                                 bool wanted = true)
      : rows_(rows),
        out_(access.template at<ops::out>(position)),
        side_(cursor_if<stores_side, ops::side>(access, position)),
        keep_(cursor_if<drops, ops::keep>(access, position)),
        picks_(rows, position, wanted) {}

  /// A load from shared memory would wait for every earlier store, so all draws are loaded first.
  template <class Group>
  SOFTLIGHT_INLINE void fetch_draw([[maybe_unused]] Group& group,
                                   [[maybe_unused]] int offset) const {
    if constexpr (drops && plan.stages_draws()) group.draw = draw_at(keep_, offset);
  }

  /// `weighted` says that the group holds its weights.
  template <bool weighted, class Group>
  SOFTLIGHT_INLINE void store(const Group& group, int offset, const FinishesOf<plan>& finishes,
                              SideSums<plan>& sums) const {
    constexpr int count = Group::count;
    Real sides[count];
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; ++index) {
      const auto& [value, grad, weight, cap_slope, class_weight] = group.at[index];
      const auto& finish = finishes.lane[index % lanes];
      const auto& numbers = rows_.numbers(index % lanes);
      if constexpr (is_loss) {
        sides[index] = Row::gradient(finish, value, grad, class_weight, numbers);
      } else {
        sides[index] = weighted ? Row::result_weighted(finish, value, weight, grad, numbers)
                                : Row::result(finish, value, grad, numbers);
      }
    }
    if constexpr (is_loss) picks_.apply(sides, offset, finishes);

    Real results[count];
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; ++index) {
      results[index] = sides[index];
      if constexpr (plan.chained) results[index] *= rows_.extras().chain;
      if constexpr (plan.capped && is_backward) results[index] *= group.at[index].cap_slope;
      if constexpr (is_loss) {
        sides[index] = Row::settled(finishes.lane[index % lanes], sides[index]);
        results[index] = Row::settled(finishes.lane[index % lanes], results[index]);
      }
    }
    if constexpr (plan.excludes()) {
      Real excluded[lanes];
      SOFTLIGHT_UNROLL
      for (int lane = 0; lane < lanes; ++lane)
        excluded[lane] = ptx::pin(Row::excluded(finishes.lane[lane]));
      group.for_each_excluded([&](int index) SOFTLIGHT_LAMBDA {
        results[index] = sides[index] = excluded[index % lanes];
      });
    }
    store_side(sides, offset, sums);

    if constexpr (drops) {
      const auto kept = rows_.kept(group, keep_, offset, true);
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        results[index] = kept.lane[index] ? results[index] * rows_.extras().keep_scale : 0;
      }
    }
    if constexpr (plan.accumulate) add(results, out_.template load<count>(offset));
    out_.store(offset, PackOf<plan, ops::out, count>::rounded(results));
  }

 private:
  static constexpr int lanes = plan.lanes();
  static constexpr bool is_backward = plan.recipe.is_backward();
  static constexpr bool is_loss = plan.recipe.is_loss();
  static constexpr bool drops = plan.has(ops::keep) && !is_backward;
  static constexpr bool stores_side = plan.has(ops::side) && !plan.turning;

  template <int count, class Stored>
  static SOFTLIGHT_INLINE void add(Real (&values)[count], const Stored& stored) {
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; ++index) values[index] += stored.get(index);
  }

  template <int count>
  SOFTLIGHT_INLINE void store_side([[maybe_unused]] Real (&sides)[count],
                                   [[maybe_unused]] int offset,
                                   [[maybe_unused]] SideSums<plan>& sums) const {
    if constexpr (plan.turning) {
      constexpr int step = plan.step();
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index)
        sums.of_pack[offset / step][index] += sides[index];
    } else if constexpr (stores_side) {
      if constexpr (is_backward) {
        add(sides, side_.template load<count>(offset, rows_.arguments().accumulate_side));
      }
      side_.store(offset, PackOf<plan, ops::side, count>::rounded(sides));
    }
  }

  const Rows<plan>& rows_;
  CursorIf<true, ops::out, Access> out_;
  CursorIf<stores_side, ops::side, Access> side_;
  CursorIf<drops, ops::keep, Access> keep_;
  PickFactors<plan> picks_;
};

}  // namespace softlight::cuda
