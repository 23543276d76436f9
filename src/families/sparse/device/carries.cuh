// Segments that cross tiles. Each tile leaves the states of its first and last part; the next level
// takes those for its entries, until one tile holds them all. No block ever waits for another.
#pragma once

#include "families/sparse/device/spread.cuh"

namespace softlight::cuda::segmented {

/// One lane's states in a level.
template <Plan plan>
class Slots {
 public:
  using Real = RealOf<plan>;
  using State = ops::State<Real>;

  SOFTLIGHT_INLINE Slots(const Level& level, const Seat<plan>& seat)
      : start_(level.states + (seat.bundle * level.slots * plan.width + seat.lane) * bytes),
        live_(seat.lane < plan.width) {}

  [[nodiscard]] SOFTLIGHT_INLINE State get(Index slot, bool wanted = true) const {
    const Fields fields{load_words<bytes>(at(slot), wanted && live_, {})};
    return {fields.get(0), fields.get(1), fields.get(2), fields.get(3)};
  }

  SOFTLIGHT_INLINE void set(Index slot, const State& state) const {
    const Real fields[] = {state.max, state.sum, state.ties, state.dot};
    if (live_) store_words(at(slot), Fields::rounded(fields).words);
  }

 private:
  using Fields = Pack<plan.real, 4>;
  static constexpr int bytes = plan.state_bytes();

  [[nodiscard]] SOFTLIGHT_INLINE char* at(Index slot) const {
    return start_ + slot * (plan.width * bytes);
  }

  char* start_;
  bool live_;
};

SOFTLIGHT_INLINE Span span_of(const Level& level, Index tile, bool wanted = true) {
  return read<Span>(level.spans + tile * Index{sizeof(Span)}, wanted);
}

/// `states` have been spread. Where no segment ends in the tile, all of it is its last part.
template <Plan plan>
SOFTLIGHT_INLINE void leave_carries(const Level& carries, const Seat<plan>& seat, Span span,
                                    const ops::State<RealOf<plan>> (&states)[plan.run]) {
  if (carries.slots == 0) return;
  const auto leave = [&](int side, ops::State<RealOf<plan>> state, bool any) SOFTLIGHT_LAMBDA {
    if (!any) state = RowOf<plan>::start();
    Slots<plan>(carries, seat).set(2 * seat.tile + side, state);
  };
  if (seat.member == 0) {
    leave(0, states[0], span.tail > 0);
    if (seat.bundle == 0 && seat.lane == 0) {
      write(carries.spans + seat.tile * Index{sizeof(Span)}, span);
    }
  }
  if (seat.member == plan.members() - 1) leave(1, states[plan.run - 1], span.tail < plan.tile());
}

/// Replaces each state with the total of its segment's part in this tile of slots.
template <Plan plan>
SOFTLIGHT_INLINE void merge_carries(const MergeArguments& arguments) {
  using Row = RowOf<plan>;
  constexpr int run = plan.run;
  const auto& numbers = coefficients_of<RealOf<plan>>(arguments);
  const Level& level = arguments.level;
  const Seat<plan> seat(block_of(arguments), arguments);
  const Slots<plan> slots(level, seat);
  const Index first = seat.tile * plan.tile() + seat.member * run;

  typename Row::RowState states[run];
  Span spans[run / 2];
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    const bool wanted = first + index < level.slots;
    states[index] = slots.get(first + index, wanted);
    if (index % 2 == 0) spans[index / 2] = span_of(level, (first + index) / 2, wanted);
  }
  unsigned ends = ~low_bits(level.slots - 1 - first) & ((1U << run) - 1U);
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; index += 2) {
    if (spans[index / 2].tail > 0) ends |= 1U << index;
  }

  const Spread<plan> spread(seat, ends);
  if constexpr (plan.recipe.reads_scores()) {
    typename Row::RowState tops[run];
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) tops[index].max = states[index].max;
    spread.maxima(tops);
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      states[index] = Row::rebase(states[index], tops[index].max, numbers);
    }
  }
  spread.sums(states);
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    if (first + index < level.slots) slots.set(first + index, states[index]);
  }
  leave_carries<plan>(arguments.carries, seat, spread.span(seat.tile), states);
}

/// The whole segment's state lies in the first level where its slot is not carried on.
template <Plan plan>
SOFTLIGHT_INLINE auto whole_state(const FinishArguments& arguments, const Seat<plan>& seat,
                                  Index slot) {
  int level = 0;
  SOFTLIGHT_UNROLL_BY(1)
  for (; level + 1 < arguments.level_count; ++level) {
    const Index tile = slot >> arguments.merge_shift;
    const Index place = slot - (tile << arguments.merge_shift);
    const Span span = span_of(arguments.levels[level + 1], tile);
    if (place >= span.head && place < span.tail) break;
    slot = 2 * tile + (place < span.head ? 0 : 1);
  }
  return Slots<plan>(arguments.levels[level], seat).get(slot);
}

/// Rereads the entries that a tile left unfinished, and writes their results. The tile's first and
/// last part make one list, so that their loads are in flight together.
template <Plan plan>
SOFTLIGHT_INLINE void finish_carries(const FinishArguments& arguments) {
  constexpr int run = plan.run;
  const ValueArguments& values = arguments.values;
  const auto& numbers = coefficients_of<RealOf<plan>>(values);
  const Lane<plan> lane(block_of(arguments), values);
  const Index first = lane.tile * arguments.tile;
  const Span span = span_of(arguments.levels[0], lane.tile);
  const int count = static_cast<int>(lesser<Index>(values.entries - first, arguments.tile));
  const int head = lesser(span.head, count);
  const int skipped = lesser(span.tail, count) - head;
  const int left = count - skipped;
  if (!lane.live || lane.member >= left) return;
  const auto outcome = [&](int side) SOFTLIGHT_LAMBDA {
    return Outcome<plan>::of(whole_state<plan>(arguments, lane, 2 * lane.tile + side), numbers);
  };
  const Outcome<plan> of_head = lane.member < head ? outcome(0) : Outcome<plan>{};
  const Outcome<plan> of_tail = head < left ? outcome(1) : Outcome<plan>{};

  SOFTLIGHT_UNROLL_BY(1)
  for (int start = lane.member; start < left; start += plan.tile()) {
    Index entries[run];
    Element<plan> elements[run];
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      const int item = start + index * plan.members();
      const Index position = first + (item < head ? item : item + skipped);
      entries[index] = entry_at<plan.order>(arguments.order, position, item < left);
    }
    const auto wanted = [&](int index) SOFTLIGHT_LAMBDA {
      return start + index * plan.members() < left &&
             (plan.order == Type::absent || within(entries[index], values.entries));
    };
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      elements[index].load(lane.at(ops::source, entries[index]), lane.at(ops::grad, entries[index]),
                           wanted(index));
    }
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      Outcome<plan> own = of_tail;
      if (start + index * plan.members() < head) own = of_head;
      const auto result =
          own.result(elements[index].value(numbers), elements[index].grad(), numbers);
      if (wanted(index)) {
        ptx::store(lane.at(ops::out, entries[index]), rounded<plan.type[ops::out]>(result));
      }
    }
  }
}

}  // namespace softlight::cuda::segmented
