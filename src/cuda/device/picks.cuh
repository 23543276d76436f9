// The classes that a loss singles out: their scores on the way in, their factors on the way out.
#pragma once

#include "cuda/device/inputs.cuh"

namespace softlight::cuda {

constexpr Plan with_one_lane(Plan plan) {
  plan.vector = 1;
  plan.type[ops::classes] = Type::absent;
  plan.recipe.ends_rows = true;  // With no classes, that skips no row.
  return plan;
}

/// The score at `position`, as ops::recorded_pick has it. It is fetched as the pass does, so that
/// it has the same bits.
template <Plan plan, class Access>
SOFTLIGHT_INLINE RealOf<plan> fetch_score([[maybe_unused]] const Access& access,
                                          const Rows<plan>& rows, [[maybe_unused]] int lane,
                                          Index position, bool here) {
  if constexpr (plan.lanes() > 1) {
    const Rows<with_one_lane(plan)> row(GlobalAccess<with_one_lane(plan)>(rows, lane));
    return fetch_score(row, row, 0, position, here);
  } else {
    const InputCursors<plan, Access> inputs(access, rows, here ? position : 0);
    Group<RealOf<plan>, 1, true> group;
    inputs.finish_fetch(group, inputs.template fetch<1>(0, here), 0);
    return ops::recorded_pick<Math<RealOf<plan>>>(group.included != 0, group.at[0].value);
  }
}

/// Each of a row's `members` takes some.
template <Plan plan>
SOFTLIGHT_INLINE void record_picks(const Rows<plan>& rows, int member) {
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
      rows.template store_row_value<ops::record>(
          lane, fetch_score(rows, rows, lane, static_cast<Index>(position), here),
          first_place + pick);
    }
  }
}

/// Applies the picks to the gradients of a thread's packs, which lie from `position` on. All
/// threads of a warp must make theirs together.
template <Plan plan>
class PickFactors {
 public:
  using Real = RealOf<plan>;

  SOFTLIGHT_INLINE PickFactors(const Rows<plan>& rows, Index position)
      : rows_(rows), position_(position) {
    if constexpr (!reads_records) {
      return;
    } else if constexpr (plan.schedule != Schedule::columns && plan.members >= warp_size) {
      find_by_warp();
    } else {
      SOFTLIGHT_UNROLL_BY(1)
      for (Index pick = 0; pick < rows.arguments().picks.count; ++pick) {
        SOFTLIGHT_UNROLL
        for (int lane = 0; lane < lanes; ++lane) note(pick, rows.pick_position(lane, pick));
      }
    }
  }

  template <int count, class Finishes>
  SOFTLIGHT_INLINE void apply([[maybe_unused]] Real (&gradients)[count],
                              [[maybe_unused]] int pack_offset,
                              [[maybe_unused]] const Finishes& finishes) const {
    if constexpr (reads_records) {
      if ((packs_with_picks_ >> (static_cast<unsigned>(pack_offset) / step) & 1U) == 0) return;
      SOFTLIGHT_UNROLL_BY(1)
      for (Index round = first_round_; round <= last_round_; round += warp_size) {
        SOFTLIGHT_UNROLL_BY(1)
        for (unsigned places = places_; places != 0; places &= places - 1) {
          const Index pick = round + ptx::lowest_bit(places);
          if (pick < rows_.arguments().picks.count) apply_pick(gradients, pack_offset, pick);
        }
      }
    } else if constexpr (plan.has(ops::classes)) {
      constexpr bool is_short = plan.recipe.stage == ops::Stage::whole;
      SOFTLIGHT_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        const unsigned long long offset = finishes.lane[lane].target - position_;
        const unsigned within =
            (is_short || offset < tile ? static_cast<unsigned>(offset) : tile) - pack_offset;
        if (!is_short && within >= count / lanes) continue;  // Few packs of a long row get further.
        SOFTLIGHT_UNROLL
        for (int place = 0; place < count / lanes; ++place) {
          if (within == static_cast<unsigned>(place)) {
            gradients[place + lane] = finishes.lane[lane].at_target;
          }
        }
      }
    }
  }

 private:
  static SOFTLIGHT_INLINE auto no_bits() {
    if constexpr (plan.packs > 32)
      return 0ULL;
    else
      return 0U;
  }
  using Bits = decltype(no_bits());
  static constexpr bool reads_records = plan.has(ops::classes) && !plan.recipe.ends_rows;
  static constexpr int lanes = plan.lanes();
  static constexpr unsigned step = plan.step();
  static constexpr unsigned tile = plan.tile();
  static constexpr unsigned pack_positions = plan.pack_positions();

  /// The warp shares a row. Each thread looks at one pick of a round, and all at those that lie
  /// near.
  SOFTLIGHT_INLINE void find_by_warp() {
    const Index count = rows_.arguments().picks.count;
    const Index begin = ptx::shuffle(position_, 0);
    const unsigned long long span = ptx::shuffle(position_, warp_size - 1) + tile - begin;
    SOFTLIGHT_UNROLL_BY(1)
    for (Index round = 0; round < count; round += warp_size) {
      const Index own = round + ptx::thread_index<plan.threads>() % warp_size;
      const unsigned long long position = rows_.pick_position(0, lesser(own, count - 1));
      SOFTLIGHT_UNROLL_BY(1)
      for (unsigned near = ptx::ballot(own < count && position - begin < span); near != 0;
           near &= near - 1) {
        const int place = ptx::lowest_bit(near);
        note(round + place, ptx::shuffle(position, place));
      }
    }
  }

  SOFTLIGHT_INLINE void note(Index pick, unsigned long long position) {
    const unsigned long long offset = position - position_;
    if (offset >= tile || static_cast<unsigned>(offset) % step >= pack_positions) return;
    packs_with_picks_ |= Bits{1} << (static_cast<unsigned>(offset) / step);
    last_round_ = pick & -Index{warp_size};
    if (places_ == 0) first_round_ = last_round_;
    places_ |= 1U << (pick - last_round_);
  }

  template <int count>
  SOFTLIGHT_INLINE void apply_pick(Real (&gradients)[count], int pack_offset, Index pick) const {
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      const unsigned long long within = rows_.pick_position(lane, pick) - position_ - pack_offset;
      if (within >= pack_positions) continue;
      const Index place = ops::pick_factor_place(pick);
      const ops::PickFactor<Real> factor{
          rows_.template row_value<ops::record>(lane, Real{0}, place),
          rows_.template row_value<ops::record>(lane, Real{0}, place + 1)};
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        if (static_cast<unsigned>(index) == static_cast<unsigned>(within) + lane) {
          gradients[index] = factor.applied_to(gradients[index]);
        }
      }
    }
  }

  const Rows<plan>& rows_;
  Index position_;
  Bits packs_with_picks_ = 0;  // a bit for each
  // The picks come in rounds of a warp's size. This thread's are at these places of these rounds.
  unsigned places_ = 0;
  Index first_round_ = 0;
  Index last_round_ = 0;
};

}  // namespace softlight::cuda
