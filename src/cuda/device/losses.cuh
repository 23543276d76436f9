// The per-row work of a loss that ends its rows in the pass; see ops::Recipe::ends_rows.
#pragma once

#include "core/maths/row_loss.hpp"
#include "cuda/device/outputs.cuh"
#include "cuda/device/team.cuh"

namespace softlight::cuda {

/// The rows that a thread ends. Forward, that is its share of a pack of rows, if any; backward,
/// every member needs them all.
template <Plan plan>
class RowEnds {
 public:
  using Real = RealOf<plan>;

  /// Starts to load what the rows need. Only the `first_block` of those that share a row stores
  /// anything.
  SOFTLIGHT_INLINE RowEnds(const Rows<plan>& rows, bool first_block)
      : rows_(rows), first_block_(first_block) {
    if constexpr (has_classes) {
      SOFTLIGHT_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        classes_[slot] = rows.template row_value<ops::classes>(lane_of(slot), Index{0});
      }
    }
    SOFTLIGHT_UNROLL
    for (int slot = 0; slot < slots; ++slot) kept_[slot] = rows.is_kept(lane_of(slot));
    if constexpr (is_backward) {
      const Real of_mean = upstream_of_mean();
      SOFTLIGHT_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        upstream_[lane] = {plan.has(ops::reduction)
                               ? of_mean
                               : rows.template row_value<ops::row_loss>(lane, Real{0}),
                           rows.template row_value<ops::row_entropy>(lane, Real{0}),
                           rows.template row_value<ops::grad_lse>(lane, Real{0})};
      }
    }
  }

  /// Call it before the team merges, after which the logits may be overwritten.
  template <class Access>
  SOFTLIGHT_INLINE void fetch_scores([[maybe_unused]] const Access& access) {
    if constexpr (has_classes) {
      if (sharers < plan.members && !is_backward && !has_rows()) return;
      SOFTLIGHT_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        find_target(slot);
        const Integer position = targets_[slot];
        if constexpr (plan.cluster == 1) {
          scores_[slot] = fetch_score(access, rows_, lane_of(slot), position, position >= 0);
        } else {  // The logit may be staged in another block.
          scores_[slot] = fetch_score(rows_, rows_, lane_of(slot), position, position >= 0);
          // That block may overwrite the logit once it has this block's state. The shuffle makes
          // sure that the load has finished by then.
          if constexpr (is_backward) {
            scores_[slot] = ptx::shuffle(scores_[slot], ptx::thread_index<plan.threads>());
          }
        }
      }
    }
  }

  /// Replaces `fetch_scores` and the first pass, in the finish stage.
  SOFTLIGHT_INLINE StatesOf<plan> load_records() {
    StatesOf<plan> states;
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      const auto at = [&](int place) SOFTLIGHT_LAMBDA {
        return rows_.template row_value<ops::record>(lane, Real{0}, place);
      };
      states.lane[lane] = RowOf<plan>::start();
      ops::for_each_field<plan.recipe>([&](ops::Field field, int place) SOFTLIGHT_LAMBDA {
        states.lane[lane][field] = at(place);
      });
      if constexpr (has_classes) scores_[lane] = at(field_count);
    }
    SOFTLIGHT_UNROLL
    for (int lane = 0; has_classes && lane < lanes; ++lane) find_target(lane);
    return states;
  }

  SOFTLIGHT_INLINE void forward(const StatesOf<plan>& states, ops::LossTerms<Real>& sums) const {
    if (!has_rows()) return;
    SOFTLIGHT_UNROLL
    for (int slot = 0; slot < slots; ++slot) {
      const int lane = lane_of(slot);
      const ops::State<Real> state = state_of(states, slot);
      if constexpr (plan.has(ops::record)) store_record(lane, state, slot);
      const Loss loss = loss_of(state, slot);
      const ops::Pick<Real> pick = pick_of(slot);
      store_if<ops::lse>(lane, loss.logsumexp());
      store_if<ops::row_entropy>(lane, loss.entropy());
      const auto any = [](bool holds) SOFTLIGHT_LAMBDA { return holds; };
      if constexpr (plan.has(ops::row_loss)) store_if<ops::row_loss>(lane, loss.value(pick, any));
      if constexpr (plan.has(ops::reduction)) sums = sums + loss.terms(pick, any);
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE FinishesOf<plan> backward(const StatesOf<plan>& states) const {
    FinishesOf<plan> finishes;
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      const ops::Pick<Real> pick = pick_of(lane);
      const auto gradients = loss_of(states.lane[lane], lane).gradients(upstream_[lane], pick);
      if (first_block_ && Team<plan>::member() == 0) {
        if constexpr (plan.has(ops::record) && plan.summarises())
          store_record(lane, states.lane[lane], lane);
        store_if<ops::grad_sink>(lane, gradients.row.sink);
        store_if<ops::grad_temperature>(lane, gradients.row.temperature);
      }
      auto& finish = finishes.lane[lane];
      finish = {gradients.row.factors, -1, 0};
      if constexpr (has_classes) {
        finish.target = targets_[lane];
        finish.at_target = gradients.pick.applied_to(
            RowOf<plan>::gradient(finish, pick.score, 0, pick.weight, rows_.numbers(lane)));
      }
    }
    return finishes;
  }

 private:
  using Loss = ops::RowLoss<Math<Real>>;
  using Integer = IntegerOf<plan>;
  static constexpr Integer ignored = -1;
  static constexpr Integer out_of_range = -2;
  static constexpr int lanes = plan.lanes();
  static constexpr int field_count = plan.recipe.field_count();
  static constexpr bool has_classes = plan.has(ops::classes);
  static constexpr bool is_backward = plan.recipe.is_backward();
  /// The number of members that share out the rows of a pack.
  static constexpr int sharers = is_backward ? 1 : lesser<int>(plan.members, lanes);
  static constexpr int slots = lanes / sharers;

  [[nodiscard]] SOFTLIGHT_INLINE bool has_rows() const {
    return first_block_ && Team<plan>::member() < sharers && rows_.exists();
  }
  static SOFTLIGHT_INLINE int sharer() {
    return static_cast<int>(static_cast<unsigned>(Team<plan>::member()) % sharers);
  }
  static SOFTLIGHT_INLINE int lane_of(int slot) { return slot * sharers + sharer(); }

  static SOFTLIGHT_INLINE ops::State<Real> state_of(const StatesOf<plan>& states, int slot) {
    ops::State<Real> state = states.lane[slot * sharers];
    SOFTLIGHT_UNROLL
    for (int other = 1; other < sharers; ++other) {
      ops::State<Real> theirs = states.lane[slot * sharers + other];
      ops::for_each_field<plan.recipe>([&](ops::Field field, int /*place*/) SOFTLIGHT_LAMBDA {
        state[field] = sharer() == other ? ptx::pin(theirs[field]) : state[field];
      });
    }
    return state;
  }

  /// This waits for the class to load, so call it after the other loads are issued.
  SOFTLIGHT_INLINE void find_target(int slot) {
    using Unsigned = unsigned long long;
    const auto& arguments = rows_.arguments();
    const Index given = classes_[slot];
    const bool in_range = static_cast<Unsigned>(given) < static_cast<Unsigned>(arguments.width);
    const Integer position = in_range ? static_cast<Integer>(given) : out_of_range;
    const bool counts = given != arguments.picks.ignore_index && rows_.exists() && kept_[slot];
    targets_[slot] = ptx::pin(counts ? position : ignored);
    if constexpr (plan.has(ops::target_weight)) {
      weights_[slot] = shared_value<ops::target_weight>(
          targets_[slot] * arguments.picks.weight_stride, targets_[slot] >= 0);
    }
  }

  /// A value of an operand that all rows share; 0 unless `wanted`.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE Real shared_value(Index place = 0, bool wanted = true) const {
    const auto* data = static_cast<const char*>(rows_.arguments().data[operand]);
    return static_cast<Real>(load_one<plan.type[operand]>(data, place, wanted));
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real upstream_of_mean() const {
    if constexpr (plan.has(ops::reduction) && plan.has(ops::row_loss)) {
      return Loss::of_mean(shared_value<ops::row_loss>(), shared_value<ops::reduction>());
    }
    return 0;
  }

  [[nodiscard]] SOFTLIGHT_INLINE ops::Pick<Real> pick_of(int slot) const {
    if constexpr (has_classes) {
      const Real weight = plan.has(ops::target_weight) && targets_[slot] >= 0 ? weights_[slot] : 1;
      const Real score = targets_[slot] == out_of_range ? 0 : scores_[slot];
      return {score, weight, targets_[slot] == ignored ? Real{0} : Real{1}};
    }
    return {Math<Real>::nan(), 1, plan.recipe.soft && kept_[slot] ? Real{1} : Real{0}};
  }

  [[nodiscard]] SOFTLIGHT_INLINE Loss loss_of(ops::State<Real> state, int slot) const {
    constexpr ops::Recipe recipe = plan.recipe;
    const int lane = lane_of(slot);
    if constexpr (has_classes) {
      if (targets_[slot] == out_of_range) state.sum = Math<Real>::nan();
    }
    const auto numbers = sharers == 1 ? rows_.numbers(slot) : rows_.load_numbers(lane);
    auto whole = Loss::Plain::settle(state, numbers);
    if constexpr (plan.sinks) {
      const Real sink = rows_.template row_value<ops::sink>(lane, rows_.extras().sink);
      whole = Loss::Plain::settle(state, sink, numbers);
    }
    return {recipe, whole, numbers, numbers_of<Real>(rows_.arguments()).loss,
            kept_[slot] ? Real{1} : Real{0}};
  }

  SOFTLIGHT_INLINE void store_record(int lane, ops::State<Real> state,
                                     [[maybe_unused]] int slot) const {
    ops::for_each_field<plan.recipe>([&](ops::Field field, int place) SOFTLIGHT_LAMBDA {
      rows_.template store_row_value<ops::record>(lane, state[field], place);
    });
    if constexpr (has_classes) {
      rows_.template store_row_value<ops::record>(lane, scores_[slot], field_count);
    }
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void store_if([[maybe_unused]] int lane, [[maybe_unused]] Real value) const {
    if constexpr (plan.has(operand)) rows_.template store_row_value<operand>(lane, value);
  }

  const Rows<plan>& rows_;
  bool first_block_;
  bool kept_[slots] = {};
  Index classes_[slots] = {};
  Integer targets_[slots] = {};  // their positions, or one of the two marks
  Real scores_[slots] = {};
  Real weights_[slots] = {};
  ops::Upstream<Real> upstream_[slots] = {};
};

/// Adds up the terms of a block's threads, all of which must call it, and stores them as those of
/// the `group`.
template <Plan plan>
SOFTLIGHT_INLINE void store_group_terms([[maybe_unused]] const ArgumentsOf<plan>& arguments,
                                        [[maybe_unused]] Index group,
                                        [[maybe_unused]] ops::LossTerms<RealOf<plan>> sums) {
  if constexpr (plan.sums_losses()) {
    using Terms = ops::LossTerms<RealOf<plan>>;
    using Pair = Pack<plan.real, 2>;
    // The distance between threads that hold terms.
    constexpr int apart = plan.schedule == Schedule::columns || plan.across > 1 ? 1 : plan.members;
    constexpr int warps_apart = greater(apart / warp_size, 1);
    constexpr int warps = plan.threads / warp_size;
    const unsigned thread = ptx::thread_index<plan.threads>();
    SOFTLIGHT_UNROLL
    for (int mask = apart; mask < warp_size; mask *= 2) {
      sums = sums + Terms{ptx::shuffle_xor(sums.loss, mask), ptx::shuffle_xor(sums.weight, mask),
                          ptx::shuffle_xor(sums.shrunk_loss, mask)};
    }
    if constexpr (warps > warps_apart) {
      constexpr int offset = SharedLayout(plan).warp_terms;
      const SharedAddress table = ptx::shared_base() + offset;
      if (thread % warp_size == 0) {
        const SharedAddress own = table + thread / warp_size * 2 * Pair::bytes;
        ptx::store(own, Pair::rounded({sums.loss, sums.weight}).words);
        ptx::store(own + Pair::bytes, Pair::rounded({sums.shrunk_loss, sums.weight}).words);
      }
      ptx::sync_block();
      if (thread != 0) return;
      SOFTLIGHT_UNROLL
      for (int warp = warps_apart; warp < warps; warp += warps_apart) {
        const Pair first{ptx::load<Pair::bytes>(table + warp * 2 * Pair::bytes)};
        const Pair second{ptx::load<Pair::bytes>(table + (warp * 2 + 1) * Pair::bytes)};
        sums = sums + Terms{first.get(0), first.get(1), second.get(0)};
      }
    }
    if (thread != 0) return;
    char* const terms = static_cast<char*>(arguments.data[ops::reduction]);
    store_one<Type::f64>(terms, Terms::count * group, sums.loss);
    store_one<Type::f64>(terms, Terms::count * group + 1, sums.weight);
    store_one<Type::f64>(terms, Terms::count * group + 2, sums.shrunk_loss);
  }
}

}  // namespace softlight::cuda
