// The split schedule, for rows that the chip cannot hold or that are too few to fill it. Each block
// takes one part of its rows: it leaves the part's state in the workspace, and in a second launch
// merges all the parts' states and reads its part again. Packs may point either way. A call of one
// stage makes only one of the two passes.
#pragma once

#include "cuda/device/row_body.cuh"

namespace softlight::cuda {

template <Plan plan>
class Split {
 public:
  SOFTLIGHT_INLINE explicit Split(const ArgumentsOf<plan>& arguments)
      : arguments_(arguments),
        group_(divide(block(), arguments.by_pieces)),
        part_(static_cast<int>(block() - group_ * arguments.pieces)),
        rows_(arguments, group_ * rows + team_.row()),
        body_(rows_, arguments.width) {}

  SOFTLIGHT_INLINE void run() {
    if constexpr (plan.recipe.stage == ops::Stage::finish) {
      finish_with(conclude_from_records(rows_, leads()));
    } else {
      summarise_and_finish();
    }
  }

 private:
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;
  using State = ops::State<Real>;
  static constexpr int tile = plan.tile();
  static constexpr int rows = plan.team_rows();
  static constexpr int lanes = plan.lanes();

  [[nodiscard]] SOFTLIGHT_INLINE Index block() const {
    return arguments_.first_block + ptx::block_index();
  }
  [[nodiscard]] SOFTLIGHT_INLINE Index begin() const { return part_ * arguments_.piece; }
  [[nodiscard]] SOFTLIGHT_INLINE Index end() const {
    return lesser(begin() + arguments_.piece, arguments_.width);
  }
  [[nodiscard]] SOFTLIGHT_INLINE char* stored_state(int part, int row) const {
    const Index entry = (group_ * arguments_.parts + part) * rows + row;
    return static_cast<char*>(arguments_.workspace) + entry * Wire<plan>::bytes;
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool leads() const { return part_ == 0 && team_.member() == 0; }

  SOFTLIGHT_INLINE void summarise_and_finish() {
    StatesOf<plan> states;
    if (arguments_.phase == Phase::finish) {
      states = merge_parts();
    } else {
      const State owned = summarise_part();
      if (arguments_.phase == Phase::summarise) {
        if (team_.is_owner())
          Wire<plan>::store(stored_state(part_, ptx::thread_index<plan.threads>()), owned);
        return;
      }
      states = team_.spread(owned);
    }
    if constexpr (plan.recipe.ends_rows) {
      end_rows(states);
    } else if constexpr (plan.recipe.stage == ops::Stage::partial) {
      store_records(rows_, states, team_.member());
    } else {
      finish_with(conclude(rows_, states, states, leads()));
    }
  }

  /// This block has whole rows. In a backward call that holds because they have only one part.
  SOFTLIGHT_INLINE void end_rows(const StatesOf<plan>& states) {
    RowEnds<plan> ends(rows_, true);
    ends.fetch_scores(rows_);
    if constexpr (plan.recipe.writes_elements()) {
      ptx::sync_block();
      finish_with(ends.backward(states));
    } else {
      ops::LossTerms<Real> sums;
      ends.forward(states, sums);
      store_group_terms<plan>(arguments_, group_, sums);
    }
  }

  template <class To, class From>
  static SOFTLIGHT_INLINE ops::State<To> convert(ops::State<From> state) {
    ops::State<To> converted{};
    ops::for_each_field<plan.recipe>([&](ops::Field field, int /*place*/) SOFTLIGHT_LAMBDA {
      converted[field] = static_cast<To>(state[field]);
    });
    return converted;
  }

  [[nodiscard]] SOFTLIGHT_INLINE StatesOf<plan> summarise_tile(Index position) const {
    Fragment<plan> fragment(rows_, rows_, body_.bounds(position, tile));
    return summarise(fragment, rows_);
  }

  /// A part has any number of tiles, so their states add up in f64. That takes the whole block, so
  /// each warp first merges a few tiles by itself.
  SOFTLIGHT_INLINE State summarise_part() {
    using WideRow = ops::RowFor<Math<double>, plan.recipe>;
    constexpr Index few_tiles = 4 * tile;
    const auto numbers = team_.owned_numbers(rows_);
    ops::State<double> total = WideRow::start();
    for (Index position = begin(); position < end();) {
      StatesOf<plan> states;
      SOFTLIGHT_UNROLL
      for (State& state : states.lane) state = Row::start();
      SOFTLIGHT_UNROLL_BY(1)
      for (const Index stop = lesser(position + few_tiles, end()); position < stop;
           position += tile) {
        const StatesOf<plan> next = summarise_tile(position);
        SOFTLIGHT_UNROLL
        for (int lane = 0; lane < lanes; ++lane)
          states.lane[lane] = Row::merge(states.lane[lane], next.lane[lane], rows_.numbers(lane));
      }
      const State state = team_.gather(states, numbers);
      if (team_.is_owner())
        total = WideRow::merge(total, convert<double>(state), {1, numbers.sharpness, 1, 0});
    }
    return convert<Real>(total);
  }

  SOFTLIGHT_INLINE StatesOf<plan> merge_parts() {
    constexpr int members = plan.members;
    const int member = team_.member();
    const int count = (arguments_.parts - member + members - 1) / members;
    StatesOf<plan> states;
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      const State own =
          Wire<plan>::merge(stored_state(member, team_.owner_of(lane)),
                            members * rows * Wire<plan>::bytes, count, rows_.numbers(lane));
      states.lane[lane] =
          team_.warp_join(Row::rebase(own, team_.warp_max(own.max), rows_.numbers(lane)));
    }
    return team_.merge(states, rows_);
  }

  SOFTLIGHT_INLINE void finish_with([[maybe_unused]] const FinishesOf<plan>& finishes) {
    if constexpr (plan.recipe.writes_elements()) {
      SideSums<plan> no_sums;
      // Backwards, since the tiles that were read last may still be in the cache.
      const Index tiles = (end() - begin() + tile - 1) / tile;
      for (Index position = begin() + (tiles - 1) * tile; position >= begin(); position -= tile) {
        Fragment<plan> fragment(rows_, rows_, body_.bounds(position, tile));
        store_results<false>(fragment, rows_, rows_, finishes, no_sums);
      }
    }
  }

  const ArgumentsOf<plan>& arguments_;
  Team<plan> team_;
  Index group_;
  int part_;
  Rows<plan> rows_;
  RowBody<plan> body_;
};

}  // namespace softlight::cuda
