// Row states and loss factors on their way to and from the caller's memory; see ops::Stage.
#pragma once

#include "cuda/device/outputs.cuh"
#include "cuda/device/wire.cuh"

namespace softlight::cuda {

/// Called by the `members` of one block, which all hold the rows' states.
template <Plan plan>
SOFTLIGHT_INLINE void store_records(const Rows<plan>& rows, StatesOf<plan> states, int member) {
  constexpr int lanes = plan.lanes();
  if (member == 0) {
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      ops::for_each_field<plan.recipe>([&](ops::Field field, int place) SOFTLIGHT_LAMBDA {
        rows.template store_row_value<ops::record>(lane, states.lane[lane][field], place);
      });
    }
  }
  if constexpr (plan.has(ops::classes)) record_picks(rows, member);
}

/// The states of whole rows, from those of their shards.
template <Plan plan>
SOFTLIGHT_INLINE StatesOf<plan> merge_records(const Rows<plan>& rows) {
  constexpr int lanes = plan.lanes();
  const ops::Records& records = rows.arguments().records;
  StatesOf<plan> states;
  SOFTLIGHT_UNROLL
  for (int lane = 0; lane < lanes; ++lane) {
    const auto load = [&](Index shard) SOFTLIGHT_LAMBDA {
      auto state = RowOf<plan>::start();
      ops::for_each_field<plan.recipe>([&](ops::Field field, int place) SOFTLIGHT_LAMBDA {
        state[field] = rows.template row_value<ops::record>(lane, RealOf<plan>{0},
                                                            shard * records.shard_stride + place);
      });
      return state;
    };
    states.lane[lane] = merge_states<plan>(records.shards, rows.numbers(lane), load);
  }
  return states;
}

template <Plan plan>
SOFTLIGHT_INLINE FinishesOf<plan> load_loss_factors(const Rows<plan>& rows) {
  constexpr int lanes = plan.lanes();
  FinishesOf<plan> factors;
  SOFTLIGHT_UNROLL
  for (int lane = 0; lane < lanes; ++lane) {
    const auto at = [&](int place) SOFTLIGHT_LAMBDA {
      return rows.template row_value<ops::record>(lane, RealOf<plan>{0}, place);
    };
    constexpr ops::Recipe recipe = plan.recipe;
    factors.lane[lane] = {at(0),
                          at(1),
                          recipe.entropy || recipe.soft ? at(2) : 0,
                          recipe.soft ? at(3) : 0,
                          recipe.smooth ? at(4) : 0,
                          at(5)};
  }
  return factors;
}

}  // namespace softlight::cuda
