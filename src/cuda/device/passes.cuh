// The two passes over a thread's fragment, from which every schedule is built.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/device/losses.cuh"
#include "cuda/device/records.cuh"
#include "cuda/device/team.cuh"

namespace softlight::cuda {

/// The running sums that a thread keeps for one row: enough to keep each chain of additions short.
constexpr int chain_count(const Plan& plan) {
  int chains = plan.parked_at_once();
  while (chains < plan.pack_positions() && plan.packs * plan.pack_positions() > 16 * chains) {
    chains *= 2;
  }
  return chains;
}

/// A function of its own, because in a generic lambda NVRTC before 12.4 compiles the branch that
/// `if constexpr` discards.
template <Plan plan, class Element>
SOFTLIGHT_INLINE void add_weighted(
    ops::State<RealOf<plan>>& state, const Element& element, [[maybe_unused]] bool included,
    RealOf<plan> pivot, [[maybe_unused]] const ops::Coefficients<RealOf<plan>>& numbers) {
  using Row = RowOf<plan>;
  if constexpr (plan.recipe.is_loss()) {
    Row::add_weighted(state, element.value, element.weight, element.grad, element.class_weight,
                      included ? 1 : 0, pivot, numbers);
  } else {
    Row::add_weighted(state, element.value, element.weight, element.grad, pivot);
  }
}

struct NothingMeanwhile {
  SOFTLIGHT_INLINE void operator()() const {}
};

/// The states of the warp's part of each row. The weights are left in the fragment.
/// `meanwhile()` runs once the fragment has arrived, and before the warp's last exchange.
template <Plan plan, class Meanwhile = NothingMeanwhile>
SOFTLIGHT_INLINE StatesOf<plan> summarise(Fragment<plan>& fragment, const Rows<plan>& rows,
                                          const Meanwhile& meanwhile = {}) {
  using Row = RowOf<plan>;
  constexpr int lanes = plan.lanes();
  constexpr int sums = lanes * chain_count(plan);

  RealOf<plan> max[lanes];
  SOFTLIGHT_UNROLL
  for (int lane = 0; lane < lanes; ++lane) max[lane] = Row::start().max;
  if constexpr (plan.recipe.reads_scores()) {
    fragment.find_maxima(max);
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) max[lane] = Team<plan>::warp_max(max[lane]);
  }
  meanwhile();

  ops::State<RealOf<plan>> running[sums];
  SOFTLIGHT_UNROLL
  for (int sum = 0; sum < sums; ++sum) running[sum] = Row::start(max[sum % lanes]);
  fragment.visit([&](auto& group, int /*offset*/, bool /*exists*/) SOFTLIGHT_LAMBDA {
    SOFTLIGHT_UNROLL
    for (int index = 0; index < group.count; ++index) {
      auto& element = group.at[index];
      const auto pivot = Row::pivot(max[index % lanes]);
      element.weight = Row::weight(element.value, pivot, rows.numbers(index % lanes));
      const bool included = (plan.excludes() ? group.included >> index & 1U : group.included) != 0;
      add_weighted<plan>(running[(group.sum + index) % sums], element, included, pivot,
                         rows.numbers(index % lanes));
    }
  });

  SOFTLIGHT_UNROLL
  for (int sum = sums - 1; sum >= lanes; --sum) {
    running[(sum - 1) / 2] = Row::join(running[(sum - 1) / 2], running[sum]);
  }
  StatesOf<plan> states;
  SOFTLIGHT_UNROLL
  for (int lane = 0; lane < lanes; ++lane) states.lane[lane] = Team<plan>::warp_join(running[lane]);
  return states;
}

/// Turns the states of whole rows into what `store_results` needs, for weights that were taken
/// against the maxima of `parts`. The one thread of a row that `leads` stores its per-row results.
template <Plan plan>
SOFTLIGHT_INLINE FinishesOf<plan> conclude(const Rows<plan>& rows, const StatesOf<plan>& states,
                                           const StatesOf<plan>& parts,
                                           [[maybe_unused]] bool leads) {
  using Row = RowOf<plan>;
  constexpr int lanes = plan.lanes();
  FinishesOf<plan> finishes;
  SOFTLIGHT_UNROLL
  for (int lane = 0; lane < lanes; ++lane) {
    const auto& numbers = rows.numbers(lane);
    auto whole = Row::settle(states.lane[lane], numbers);
    if constexpr (plan.sinks) {
      const auto sink = rows.template row_value<ops::sink>(lane, rows.extras().sink);
      constexpr bool is_probability = !plan.recipe.reads_scores() && plan.has(ops::grad_sink);
      whole = is_probability ? Row::settle_saved(states.lane[lane], sink, numbers)
                             : Row::settle(states.lane[lane], sink, numbers);
    }
    const auto grad_lse = rows.template row_value<ops::grad_lse>(lane, RealOf<plan>{0});
    if constexpr (plan.has(ops::lse)) {
      if (leads) rows.template store_row_value<ops::lse>(lane, Row::logsumexp(whole));
    }
    if constexpr (plan.has(ops::grad_sink)) {
      const auto gradient = Row::sink_gradient(whole, grad_lse, numbers);
      if (leads) rows.template store_row_value<ops::grad_sink>(lane, gradient);
    }
    if constexpr (plan.has(ops::grad_temperature)) {
      const auto gradient = Row::temperature_gradient(whole, grad_lse, numbers);
      if (leads) rows.template store_row_value<ops::grad_temperature>(lane, gradient);
    }
    finishes.lane[lane] = Row::finish(whole, parts.lane[lane].max, grad_lse, numbers);
  }
  return finishes;
}

/// The same in the finish stage, where no weights have been taken.
template <Plan plan>
SOFTLIGHT_INLINE FinishesOf<plan> conclude_from_records(const Rows<plan>& rows, bool leads) {
  if constexpr (plan.recipe.ends_rows) {
    RowEnds<plan> ends(rows, leads);
    return ends.backward(ends.load_records());
  } else if constexpr (plan.recipe.is_loss()) {
    return load_loss_factors(rows);
  } else {
    const StatesOf<plan> states = merge_records(rows);
    return conclude(rows, states, states, leads);
  }
}

/// `weighted` says that `summarise` has left its weights in this fragment.
template <bool weighted, Plan plan, class Access>
SOFTLIGHT_INLINE void store_results(Fragment<plan>& fragment, const Access& access,
                                    const Rows<plan>& rows, const FinishesOf<plan>& finishes,
                                    SideSums<plan>& sums) {
  const OutputCursors<plan, Access> outputs(access, rows, fragment.bounds().first);
  if constexpr (plan.stages_draws()) {
    fragment.visit_packs([&](auto& group, int offset, bool /*exists*/)
                             SOFTLIGHT_LAMBDA { outputs.fetch_draw(group, offset); });
  }
  fragment.visit_packs([&]<class Group>(Group& group, int offset, bool exists) SOFTLIGHT_LAMBDA {
    if (exists) outputs.template store<(weighted && Group::stays)>(group, offset, finishes, sums);
  });
  fragment.visit_edge([&](auto& group, int offset, bool exists) SOFTLIGHT_LAMBDA {
    const OutputCursors<plan, Access> edge(access, rows, fragment.bounds().edge, exists);
    if (exists) edge.template store<weighted>(group, offset, finishes, sums);
  });
}

template <Plan plan>
SOFTLIGHT_INLINE void store_side_sums(const SideSums<plan>& sums, const GlobalAccess<plan>& access,
                                      const FragmentBounds& bounds) {
  constexpr int step = plan.step();
  const auto side = access.template at<ops::side>(bounds.first);
  SOFTLIGHT_UNROLL
  for (int pack = 0; pack < plan.packs; ++pack) {
    if (pack * step < bounds.left) {
      side.store(pack * step, PackOf<plan, ops::side, plan.vector>::rounded(sums.of_pack[pack]));
    }
  }
}

template <Plan plan>
SOFTLIGHT_INLINE int turn_count([[maybe_unused]] const ArgumentsOf<plan>& arguments) {
  if constexpr (plan.turning) {
    return static_cast<int>(arguments.axes[plan.row_axes + plan.batch_axes].size);
  }
  return 1;
}

/// The stage's passes over rows that the team holds whole. The operands move through `access`.
template <Plan plan, class Access>
SOFTLIGHT_INLINE void run_held(Team<plan>& team, const Access& access, const Rows<plan>& rows,
                               const FragmentBounds& bounds, bool first_block,
                               SideSums<plan>& sums) {
  constexpr bool writes_elements = plan.recipe.writes_elements();
  [[maybe_unused]] const bool leads = first_block && team.member() == 0;
  if constexpr (plan.recipe.stage == ops::Stage::finish) {
    [[maybe_unused]] const FinishesOf<plan> finishes = conclude_from_records(rows, leads);
    if constexpr (writes_elements) {
      Fragment<plan> fragment(access, rows, bounds);
      store_results<false>(fragment, access, rows, finishes, sums);
    }
  } else if constexpr (plan.recipe.ends_rows) {
    RowEnds<plan> ends(rows, first_block);
    Fragment<plan> fragment(access, rows, bounds);
    // Fetched any earlier, the scores would make the logits' loads wait for the classes.
    const auto fetch_scores = [&]() SOFTLIGHT_LAMBDA { ends.fetch_scores(access); };
    const StatesOf<plan> states = team.merge(summarise(fragment, rows, fetch_scores), rows);
    if constexpr (writes_elements) {
      // Another thread's gradient may overwrite the staged logit that this one has fetched.
      if constexpr (plan.schedule == Schedule::staged && plan.overwrites) ptx::sync_warp();
      store_results<false>(fragment, access, rows, ends.backward(states), sums);
    } else {
      ends.forward(states, sums.losses);
    }
  } else {
    Fragment<plan> fragment(access, rows, bounds);
    const StatesOf<plan> parts = summarise(fragment, rows);
    const StatesOf<plan> states = team.merge(parts, rows);
    if constexpr (plan.recipe.stage == ops::Stage::partial) {
      if (first_block) store_records(rows, states, team.member());
    } else {
      [[maybe_unused]] const FinishesOf<plan> finishes = conclude(rows, states, parts, leads);
      if constexpr (writes_elements) store_results<true>(fragment, access, rows, finishes, sums);
    }
  }
}

}  // namespace softlight::cuda
