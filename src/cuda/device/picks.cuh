// The classes that a loss singles out: their scores on the way in, their factors on the way out.
#pragma once

#include "cuda/device/inputs.cuh"

namespace softlight::cuda {

/// Fetches the scores as the pass did, so that they have the same bits. Each of a row's `members`
/// takes some. It is slow for a pack of rows, where it fetches the whole pack for each of them.
template <Plan plan>
SOFTLIGHT_INLINE void record_picks(const Rows<plan>& rows, int member) {
  using Real = RealOf<plan>;
  constexpr int lanes = plan.lanes();
  constexpr int first_place = plan.recipe.field_count();
  const auto& arguments = rows.arguments();
  SOFTLIGHT_UNROLL_BY(1)
  for (Index pick = member; pick < arguments.picks.count; pick += plan.members) {
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      const unsigned long long position = rows.pick_position(lane, pick);
      const bool here =
          rows.exists() && position < static_cast<unsigned long long>(arguments.width);
      const InputCursors<plan, Rows<plan>> inputs(rows, rows,
                                                  here ? static_cast<Index>(position) : 0);
      Group<Real, lanes, true> group;
      inputs.finish_fetch(group, inputs.template fetch<lanes>(0, here), 0);
      const Real score =
          ops::recorded_pick<Math<Real>>((group.included >> lane & 1U) != 0, group.at[lane].value);
      rows.template store_row_value<ops::record>(lane, score, first_place + pick);
    }
  }
}

/// Applies the picks' factors to the gradients of a thread's packs, which lie from `position` on.
template <Plan plan>
class PickFactors {
 public:
  using Real = RealOf<plan>;

  SOFTLIGHT_INLINE PickFactors(const Rows<plan>& rows, Index position)
      : rows_(rows), position_(position) {
    for_each_pick([&](int /*lane*/, Index /*pick*/, unsigned offset) SOFTLIGHT_LAMBDA {
      if (offset % step < pack_positions) packs_with_picks_ |= Bits{1} << (offset / step);
    });
  }

  template <int count>
  SOFTLIGHT_INLINE void apply(Real (&gradients)[count], int pack_offset) const {
    if ((packs_with_picks_ >> (static_cast<unsigned>(pack_offset) / step) & 1U) == 0) return;
    for_each_pick([&](int lane, Index pick, unsigned offset) SOFTLIGHT_LAMBDA {
      const unsigned within = offset - pack_offset;
      if (within >= pack_positions) return;
      const Index place = ops::pick_factor_place(pick);
      const ops::PickFactor<Real> factor{
          rows_.template row_value<ops::record>(lane, Real{0}, place),
          rows_.template row_value<ops::record>(lane, Real{0}, place + 1)};
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        if (static_cast<unsigned>(index) == within + lane) {
          gradients[index] = factor.applied_to(gradients[index]);
        }
      }
    });
  }

 private:
  static SOFTLIGHT_INLINE auto no_bits() {
    if constexpr (plan.packs > 32)
      return 0ULL;
    else
      return 0U;
  }
  using Bits = decltype(no_bits());
  static constexpr unsigned step = plan.step();
  static constexpr unsigned pack_positions = plan.pack_positions();

  /// Those within a tile of `position_`.
  template <class Visit>
  SOFTLIGHT_INLINE void for_each_pick(const Visit& visit) const {
    if constexpr (plan.has(ops::classes)) {
      constexpr int lanes = plan.lanes();
      constexpr unsigned tile = plan.tile();
      SOFTLIGHT_UNROLL_BY(1)
      for (Index pick = 0; pick < rows_.arguments().picks.count; ++pick) {
        SOFTLIGHT_UNROLL
        for (int lane = 0; lane < lanes; ++lane) {
          const unsigned long long offset = rows_.pick_position(lane, pick) - position_;
          if (offset < tile) visit(lane, pick, static_cast<unsigned>(offset));
        }
      }
    }
  }

  const Rows<plan>& rows_;
  Index position_;
  Bits packs_with_picks_ = 0;  // a bit for each
};

}  // namespace softlight::cuda
