// The classes that a loss singles out: their scores on the way in, their factors on the way out.
#pragma once

#include "cuda/device/inputs.cuh"

namespace softlight::cuda {

constexpr Plan with_one_lane(Plan plan) {
  plan.vector = 1;
  plan.type[ops::classes] = Type::absent;
  plan.recipe.ends_rows = true;  // only so that `skips_rows` is false: the score is always read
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
    } else if constexpr (lanes == 1 && plan.across == 1 && plan.members >= warp_size) {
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
      for (Index pick = first_; pick <= last_; pick = candidate_after(pick)) {
        apply_pick(gradients, pack_offset, pick);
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
    constexpr Type type = plan.type[ops::classes];
    constexpr int at_once = 2;
    const auto& arguments = rows_.arguments();
    const int own = ptx::thread_index<plan.threads>() % warp_size;
    const Index count = rows_.exists() ? arguments.picks.count : 0;
    const Index pitch = arguments.picks.stride * size_of(type);
    const char* next = rows_.template start<ops::classes>() + own * pitch;
    const Index begin = ptx::shuffle(position_, 0);
    const unsigned long long span = ptx::shuffle(position_, warp_size - 1) + tile - begin;
    SOFTLIGHT_UNROLL_BY(1)
    for (Index first = 0; first < count; first += at_once * warp_size) {
      const int left = static_cast<int>(lesser<Index>(count - first, at_once * warp_size)) - own;
      unsigned long long positions[at_once];
      SOFTLIGHT_UNROLL
      for (int round = 0; round < at_once; ++round, next += warp_size * pitch) {
        const Index given = load_one<type>(next, 0, round * warp_size < left);
        positions[round] = static_cast<unsigned long long>(given) - arguments.start;
      }
      SOFTLIGHT_UNROLL
      for (int round = 0; round < at_once; ++round) {
        unsigned near = ptx::ballot(round * warp_size < left && positions[round] - begin < span);
        SOFTLIGHT_UNROLL_BY(1)
        for (; near != 0; near &= near - 1) {
          const int place = ptx::lowest_bit(near);
          note(first + round * warp_size + place, ptx::shuffle(positions[round], place));
        }
      }
    }
  }

  /// Picks come in order.
  SOFTLIGHT_INLINE void note(Index pick, unsigned long long position) {
    const unsigned long long offset = position - position_;
    if (offset >= tile || static_cast<unsigned>(offset) % step >= pack_positions) return;
    if (packs_with_picks_ == 0) {
      first_ = pick;
    } else if (last_ != first_) {
      between_ |= 1U << last_ % warp_size;
    }
    last_ = pick;
    packs_with_picks_ |= Bits{1} << (static_cast<unsigned>(offset) / step);
  }

  /// The next pick that may be this thread's.
  [[nodiscard]] SOFTLIGHT_INLINE Index candidate_after(Index pick) const {
    if (pick == last_) return pick + 1;
    const unsigned long long twice = (between_ + 0ULL) << warp_size | between_;
    const auto ahead = static_cast<unsigned>(twice >> (pick + 1) % warp_size);
    return ahead == 0 ? last_ : lesser<Index>(last_, pick + 1 + ptx::lowest_bit(ahead));
  }

  template <int count>
  SOFTLIGHT_INLINE void apply_pick(Real (&gradients)[count], int pack_offset, Index pick) const {
    SOFTLIGHT_UNROLL_BY(1)
    for (int lane = 0; lane < lanes; ++lane) {
      const unsigned long long within = rows_.pick_position(lane, pick) - position_ - pack_offset;
      if (within >= pack_positions) continue;
      const Index place = ops::pick_factor_place(pick);
      const ops::PickFactor<Real> factor{
          rows_.template row_value<ops::record>(lane, Real{0}, place),
          rows_.template row_value<ops::record>(lane, Real{0}, place + 1)};
      // Pinned, or the compiler indexes the gradients, and they leave the registers.
      const unsigned bit = ptx::pin(1U << (static_cast<unsigned>(within) + lane));
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        if ((bit >> index & 1U) != 0) gradients[index] = factor.applied_to(gradients[index]);
      }
    }
  }

  const Rows<plan>& rows_;
  Index position_;
  Bits packs_with_picks_ = 0;  // a bit for each
  // This thread's first and last picks, and a bit for each other's number modulo 32.
  Index first_ = 0;
  Index last_ = 0;
  unsigned between_ = 0;
};

}  // namespace softlight::cuda
