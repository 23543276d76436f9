// Gives each entry of a tile the total of its segment's part in that tile. A member holds `run`
// neighbouring entries; totals pass through its registers, then its warp, then shared memory. The
// work is the same wherever the segments end, and all entries of a segment get the same bits.
#pragma once

#include "families/sparse/device/values.cuh"

namespace softlight::cuda::segmented {

template <Plan plan>
class Spread {
 public:
  using Real = RealOf<plan>;
  using State = ops::State<Real>;
  static constexpr int run = plan.run;

  /// Bit k of `ends` says that the member's entry k is the last of its segment.
  SOFTLIGHT_INLINE Spread(const Seat<plan>& seat, unsigned ends)
      : exchange_(seat.shared + exchange_start),
        ends_(ends),
        first_run_(ends == 0 ? 0U : ends ^ (ends - 1U)),
        warp_(static_cast<unsigned>(seat.thread) / warp_size),
        place_(static_cast<unsigned>(seat.thread) % warp_size),
        lane_(seat.lane) {
    const unsigned closed = ptx::ballot(ends != 0) & (first_lanes << lane_);
    const unsigned through_own = (2U << place_) - 1U;
    reach_ = place_ - greater(ptx::highest_bit(closed & through_own), 0);
    opens_warp_ = (closed & (through_own >> 1)) == 0;
    closer_ = ptx::lowest_bit(closed & ~through_own);

    // Each warp tells where its first and its last segment end.
    const int first = seat.member * run + 1;
    if (lane_ == 0 && ends != 0) {
      if (opens_warp_) write(exchange_ + 8 * warp_, first + ptx::lowest_bit(ends));
      if (closer_ < 0) write(exchange_ + 8 * warp_ + 4, first + ptx::highest_bit(ends));
    }
    if (place_ == 0 && closed == 0) write(exchange_ + 8 * warp_ + 4, 0);
    ptx::sync_block();
    closed_warps_ = ptx::ballot(read<int>(exchange_ + 8 * place_ + 4, place_ < plan.warps) != 0);
  }

  /// The Span of tile number `tile`.
  [[nodiscard]] SOFTLIGHT_INLINE Span span(Index tile) const {
    const bool closed = closed_warps_ != 0;
    return {read<int>(exchange_ + 8 * ptx::lowest_bit(closed_warps_), closed && tile != 0),
            read<int>(exchange_ + 8 * ptx::highest_bit(closed_warps_) + 4, closed)};
  }

  SOFTLIGHT_INLINE void maxima(State (&states)[run]) const { spread<&State::max, 0>(states); }

  /// The states of a segment must be weighted against one maximum.
  SOFTLIGHT_INLINE void sums(State (&states)[run]) const {
    spread<&State::sum, 1>(states);
    if constexpr (plan.recipe.counts_ties()) spread<&State::ties, 2>(states);
    if constexpr (plan.recipe.reads_grad()) spread<&State::dot, 3>(states);
  }

 private:
  static constexpr int across = plan.across();
  static constexpr int exchange_start = SharedParts(plan).exchange;
  static constexpr unsigned first_lanes = 0xffffffffULL / ((1ULL << across) - 1);

  /// Each field has its own `turn`, and so its own shared memory.
  template <Real State::* field, int turn>
  SOFTLIGHT_INLINE void spread(State (&states)[run]) const {
    const Real nothing = turn == 0 ? -Math<Real>::infinity() : 0;
    const auto join = [](Real left, Real right) SOFTLIGHT_LAMBDA {
      return turn == 0 ? ptx::max(left, right) : left + right;
    };

    // `head` becomes the total up to the member's first end, and `tail` that since its last.
    for_each_bit<run - 1>(~ends_, [&](int index) SOFTLIGHT_LAMBDA {
      states[index + 1].*field = join(states[index].*field, states[index + 1].*field);
    });
    Real head = nothing;
    for_each_bit<run>(first_run_, [&](int index) SOFTLIGHT_LAMBDA { head = states[index].*field; });
    const bool has_tail = ends_ >> (run - 1) == 0;
    Real tail = has_tail ? states[run - 1].*field : nothing;
    SOFTLIGHT_UNROLL
    for (int step = across; step < warp_size; step *= 2) {
      const Real before = ptx::shuffle(tail, place_ - step);
      if (step <= reach_) tail = join(before, tail);
    }
    if constexpr (across < warp_size) {
      const Real before = ptx::shuffle(tail, place_ - across);
      if (place_ >= across) head = join(before, head);
    }

    constexpr int size = sizeof(Real);
    constexpr int pitch = 2 * across * size;
    const SharedAddress heads = exchange_ + plan.warps * (8 + turn * pitch) + lane_ * size;
    const SharedAddress tails = heads + across * size;
    if (opens_warp_ && ends_ != 0) write(heads + warp_ * pitch, head);
    if (place_ >= warp_size - across) write(tails + warp_ * pitch, tail);
    ptx::sync_block();

    // Every warp that shares a segment joins its parts in the same order.
    Real shared = nothing;
    int warp = greater(ptx::highest_bit(closed_warps_ & ((1U << warp_) - 1U)), 0);
    SOFTLIGHT_UNROLL_BY(1)
    for (; warp < warp_; ++warp) shared = join(shared, read<Real>(tails + warp * pitch));
    if (opens_warp_) head = join(shared, head);
    if (is_closed(warp_)) shared = nothing;
    SOFTLIGHT_UNROLL_BY(1)
    do {
      shared = join(shared, read<Real>(tails + warp * pitch));
      ++warp;
    } while (warp < plan.warps && !is_closed(warp));
    if (warp < plan.warps) shared = join(shared, read<Real>(heads + warp * pitch));

    Real total = shared;
    if constexpr (across < warp_size) {
      const Real closing = ptx::shuffle(head, closer_);
      if (closer_ >= 0) total = closing;
    }
    if (has_tail) states[run - 1].*field = total;
    for_each_bit<run - 1, true>(~ends_, [&](int index) SOFTLIGHT_LAMBDA {
      states[index].*field = states[index + 1].*field;
    });
    for_each_bit<run>(first_run_, [&](int index) SOFTLIGHT_LAMBDA { states[index].*field = head; });
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool is_closed(int warp) const {
    return ((closed_warps_ >> warp) & 1U) != 0;
  }

  SharedAddress exchange_;
  // A member or a warp is *closed* if a segment ends in it.
  unsigned ends_;
  unsigned first_run_;  // the entries up to the first end
  int warp_;
  int place_;  // in the warp
  int lane_;
  int reach_;        // places back to the nearest closed member, which may be this one
  int closer_;       // the place of the next closed member in the warp, or -1
  bool opens_warp_;  // no member before this one in the warp is closed
  unsigned closed_warps_;
};

}  // namespace softlight::cuda::segmented
