// The classes that a loss singles out: their scores on the way in, their factors on the way out.
#pragma once

#include "cuda/device/inputs.cuh"

namespace softlight::cuda {

constexpr Plan with_one_lane(Plan plan) {
  plan.vector = 1;
  plan.type[ops::classes] = plan.type[ops::row_mask] = Type::absent;
  plan.recipe.ends_rows = true;  // only so that `skips_rows` is false: the score is always read
  return plan;
}

/// The score at `position`, in the form of ops::recorded_pick. It is fetched just as in the pass,
/// so that it has the same bits.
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

/// Records the scores of a row's picks. The row's `members` share the work.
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
/// threads of a warp must construct it together.
///
/// Where a row has a record of its picks' factors, each thread first adds up those of its own
/// elements in shared memory, in the picks' order.
template <Plan plan>
class PickFactors {
 public:
  using Real = RealOf<plan>;

  SOFTLIGHT_INLINE PickFactors(const Rows<plan>& rows, Index position, bool wanted)
      : rows_(rows), position_(position) {
    SOFTLIGHT_UNROLL
    for (int& peak : peaks_) peak = -1;
    if constexpr (!reads_records) {
      return;
    } else if constexpr (lanes == 1 && plan.across == 1 && plan.members >= warp_size) {
      if (ptx::ballot(wanted) != 0) find_by_warp();
    } else if (wanted) {
      SOFTLIGHT_UNROLL_BY(1)
      for (Index pick = 0; pick < rows.arguments().picks.count; ++pick) {
        SOFTLIGHT_UNROLL
        for (int lane = 0; lane < lanes; ++lane) {
          const unsigned long long offset = rows.pick_position(lane, pick) - position_;
          if (is_own(offset)) note(static_cast<unsigned>(offset), lane, factor_of(lane, pick));
        }
      }
    }
  }

  template <int count, class Finishes>
  SOFTLIGHT_INLINE void apply([[maybe_unused]] Real (&gradients)[count],
                              [[maybe_unused]] int pack_offset,
                              [[maybe_unused]] const Finishes& finishes) const {
    if constexpr (reads_records) {
      const unsigned pack = static_cast<unsigned>(pack_offset) / step;
      if ((packs_with_picks_ >> pack & 1U) == 0) return;
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        const int element = static_cast<int>(pack) * vector + index;
        const Real kept = element == peaks_[index % lanes] ? 0 : 1;
        gradients[index] =
            ops::PickFactor<Real>{kept, sum_of(element)}.applied_to(gradients[index]);
      }
    } else if constexpr (plan.has(ops::classes)) {
      constexpr bool is_short = plan.recipe.stage == ops::Stage::whole && !plan.has(ops::record);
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
  using Sum = Pack<plan.real, 1>;
  static constexpr bool reads_records = plan.reads_pick_factors();
  static constexpr int lanes = plan.lanes();
  static constexpr int vector = plan.vector;
  static constexpr unsigned step = plan.step();
  static constexpr unsigned tile = plan.tile();
  static constexpr unsigned pack_positions = plan.pack_positions();

  static SOFTLIGHT_INLINE bool is_own(unsigned long long offset, unsigned threads = 1) {
    return offset < tile && static_cast<unsigned>(offset) % step < threads * pack_positions;
  }

  static SOFTLIGHT_INLINE SharedAddress place_of(int element) {
    constexpr int start = SharedLayout(plan).pick_sums;
    const unsigned place = element * plan.threads + ptx::thread_index<plan.threads>();
    return ptx::shared_base() + start + place * Sum::bytes;
  }
  static SOFTLIGHT_INLINE Real sum_of(int element) {
    return Sum{ptx::load<Sum::bytes>(place_of(element))}.get(0);
  }
  static SOFTLIGHT_INLINE void set_sum(int element, Real sum) {
    ptx::store(place_of(element), Sum::rounded({sum}).words);
  }

  [[nodiscard]] SOFTLIGHT_INLINE ops::PickFactor<Real> factor_of(int lane, Index pick) const {
    const Index place = ops::pick_factor_place(pick);
    return {rows_.template row_value<ops::record>(lane, Real{0}, place),
            rows_.template row_value<ops::record>(lane, Real{0}, place + 1)};
  }

  /// For a warp that shares one row. In each round a thread looks at one pick, and broadcasts it if
  /// the warp holds that class.
  SOFTLIGHT_INLINE void find_by_warp() {
    constexpr Type type = plan.type[ops::classes];
    constexpr int at_once = 2;
    const auto& arguments = rows_.arguments();
    const int own = ptx::thread_index<plan.threads>() % warp_size;
    const Index count = rows_.exists() ? arguments.picks.count : 0;
    const Index pitch = arguments.picks.stride * size_of(type);
    const char* next = rows_.template start<ops::classes>() + own * pitch;
    const Index begin = ptx::shuffle(position_, 0);
    const Index last = ptx::shuffle(position_, warp_size - 1);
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
        // A warp may hold single elements from both ends of a ragged row.
        const bool is_near =
            round * warp_size < left && (is_own(positions[round] - begin, warp_size) ||
                                         (plan.ragged && last - positions[round] < warp_size));
        ops::PickFactor<Real> found{};
        if (is_near) found = factor_of(0, first + round * warp_size + own);
        SOFTLIGHT_UNROLL_BY(1)
        for (unsigned near = ptx::ballot(is_near); near != 0; near &= near - 1) {
          const int finder = ptx::lowest_bit(near);
          const unsigned long long offset = ptx::shuffle(positions[round], finder) - position_;
          const ops::PickFactor<Real> factor{ptx::shuffle(found.kept, finder),
                                             ptx::shuffle(found.added, finder)};
          if (is_own(offset)) note(static_cast<unsigned>(offset), 0, factor);
        }
      }
    }
  }

  SOFTLIGHT_INLINE void note(unsigned offset, int lane, const ops::PickFactor<Real>& factor) {
    const int pack = static_cast<int>(offset / step);
    if ((packs_with_picks_ >> pack & 1U) == 0) {
      packs_with_picks_ |= Bits{1} << pack;
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) set_sum(pack * vector + index, -0.0F);
    }
    const int element = pack * vector + static_cast<int>(offset % step) + lane;
    set_sum(element, factor.applied_to(sum_of(element)));
    if (factor.kept == 0) peaks_[lane] = element;
  }

  const Rows<plan>& rows_;
  Index position_;
  Bits packs_with_picks_ = 0;  // a bit for each
  int peaks_[lanes];           // the element of each row whose gradient its picks replace, if any
};

}  // namespace softlight::cuda
