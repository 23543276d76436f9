// The kernels that work on row states, with a row in each lane.
#pragma once

#include "core/maths/loss.hpp"
#include "core/maths/temperature.hpp"
#include "cpu/kernels.hpp"
#include "cpu/simd/math.hpp"
#include "cpu/simd/strip.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <class T>
SOFTLIGHT_INLINE T* line_of(Block block, Index line) {
  return static_cast<T*>(block.data) + line * block.pitch;
}

template <class T>
SOFTLIGHT_INLINE ops::Coefficients<Vector<T>> splat_numbers(const Numbers& numbers) {
  const auto& [gain, sharpness, slope, empty_fill] = numbers.shared;
  return {Math<T>::constant(gain), Math<T>::constant(sharpness), Math<T>::constant(slope),
          Math<T>::constant(empty_fill)};
}

/// `shared`, which `splat_numbers` gave, with whatever the strip at `row` has of its own.
template <class T, Lanes lie = Lanes::across>
SOFTLIGHT_INLINE ops::Coefficients<Vector<T>> numbers_at(ops::Coefficients<Vector<T>> shared,
                                                         const Numbers& numbers, Index row) {
  if (__builtin_expect(numbers.sharpness != nullptr, 0)) {
    shared.sharpness = row_values<T, lie>(numbers.sharpness, row);
    shared.slope = row_values<T, lie>(numbers.slope, row);
  }
  return shared;
}

/// 0 if the call has no `grad_lse`.
template <class T, Lanes lie = Lanes::across>
SOFTLIGHT_INLINE Vector<T> grad_lse_at(const Numbers& numbers, Index row) {
  return numbers.grad_lse != nullptr ? row_values<T, lie>(numbers.grad_lse, row) : Vector<T>{};
}

template <class T>
void temper(const Numbers& given, bool may_be_greedy, Index rows, Block lines) {
  const auto shared = splat_numbers<T>(given);
  for (Index row = 0; row < rows; row += lanes<T>) {
    const auto own =
        ops::at_temperature<Math<T>>(shared, load(line_of<T>(lines, 0) + row), may_be_greedy);
    store(line_of<T>(lines, 0) + row, own.gain);
    store(line_of<T>(lines, 1) + row, own.sharpness);
    store(line_of<T>(lines, 2) + row, own.slope);
  }
}

/// The Finish of the strip at `row`.
template <class Finish, class T, Lanes lie = Lanes::across>
SOFTLIGHT_INLINE Finish load_finish(Block block, Index row) {
  constexpr int count = sizeof(Finish) / sizeof(Vector<T>);
  static_assert(count <= finish_fields);
  return [&]<int... line>(std::integer_sequence<int, line...>) SOFTLIGHT_LAMBDA {
    return Finish{row_values<T, lie>(line_of<T>(block, line), row)...};
  }(std::make_integer_sequence<int, count>{});
}

template <class T, class Finish>
SOFTLIGHT_INLINE void store_finish(Block block, Index row, const Finish& finish) {
  store(line_of<T>(block, 0) + row, finish.pivot);
  store(line_of<T>(block, 1) + row, finish.factor);
  store(line_of<T>(block, 2) + row, finish.offset);
  store(line_of<T>(block, 3) + row, finish.total);
}

template <ops::Recipe recipe>
inline constexpr bool counts_ties = recipe.counts_ties();

/// Calls `visit(field, line)` for the sums that a recipe keeps. `ties` is always kept, if only as
/// 0, since a record cannot tell which kernel stood in for its recipe.
template <ops::Recipe recipe, class Visit>
SOFTLIGHT_INLINE void for_each_sum(Visit visit) {
  const auto with_line = [&](ops::Field field, int /*place*/ = 0) SOFTLIGHT_LAMBDA {
    if (field != ops::Field::max) visit(field, static_cast<int>(field));
  };
  ops::for_each_field<recipe>(with_line);
  if constexpr (!recipe.counts_ties()) with_line(ops::Field::ties);
}

template <class T, ops::Recipe recipe>
SOFTLIGHT_INLINE void store_state(Block block, Index row, Index count,
                                  ops::State<Vector<T>> state) {
  store_first(line_of<T>(block, 0) + row, state.max, count);
  for_each_sum<recipe>([&](ops::Field field, int line) SOFTLIGHT_LAMBDA {
    store_first(line_of<T>(block, line) + row, state[field], count);
  });
}

/// Stores all but the maximum, for a state whose lanes lie along one row.
template <class T, ops::Recipe recipe>
SOFTLIGHT_INLINE void store_totals(Block block, Index row, ops::State<Vector<T>> state) {
  for_each_sum<recipe>([&](ops::Field field, int line) SOFTLIGHT_LAMBDA {
    const bool is_counted = field != ops::Field::ties || counts_ties<recipe>;
    line_of<T>(block, line)[row] = is_counted ? total(state[field]) : 0;
  });
}

/// The sums of the last `count` lanes, and 0 in the others.
template <class T, ops::Recipe recipe>
SOFTLIGHT_INLINE ops::State<Vector<T>> only_last(Index count, ops::State<Vector<T>> state) {
  const auto wanted = lane_numbers<T>() >= static_cast<T>(lanes<T> - count);
  for_each_sum<recipe>([&](ops::Field field, int /*line*/) SOFTLIGHT_LAMBDA {
    state[field] = wanted ? state[field] : Vector<T>{};
  });
  return state;
}

/// Keeps the chain of additions short in a row that is longer than a tile's longest strip.
template <class Row, class State>
SOFTLIGHT_INLINE void carry(Index vectors_done, State& state, State& earlier) {
  if (__builtin_expect((vectors_done & (most_strip_vectors - 1)) != 0 || vectors_done == 0, 1))
    return;
  earlier = Row::join(earlier, state);
  state = Row::start(state.max);
}

template <class T, ops::Recipe recipe>
class StateKernels {
 public:
  static void merge(Block into, Block other, Index rows, const Numbers& given) {
    const auto shared = splat_numbers<T>(given);
    for (Index row = 0; row < rows; row += lanes<T>) {
      const State merged = Row::merge(load_state(into, row), load_state(other, row),
                                      numbers_at<T>(shared, given, row));
      store_state<T, recipe>(into, row, rows - row, merged);
    }
  }

  static void finish(Block states, const void* tile_max, Index rows, const Numbers& given,
                     Block finishes) {
    const auto shared = splat_numbers<T>(given);
    // With whole rows in the tile and no sink, no weight needs rescaling.
    const bool rescales = tile_max != states.data || given.sink != nullptr;
    for (Index row = 0; row < rows; row += lanes<T>) {
      const auto numbers = numbers_at<T>(shared, given, row);
      const Real pull = grad_lse_at<T>(given, row);
      if (rescales) {
        const Real max = load(static_cast<const T*>(tile_max) + row);
        store_finish<T>(finishes, row,
                        Row::finish(settle(states, row, given, numbers), max, pull, numbers));
      } else {
        using Plain = ops::Row<WithoutExp<T>, recipe>;
        const State state = load_state(states, row);
        store_finish<T>(finishes, row,
                        Plain::finish(Plain::settle(state, numbers), state.max, pull, numbers));
      }
    }
  }

  static void row_results(ops::Operand result, Block states, Index rows, const Numbers& given,
                          void* to) {
    const auto shared = splat_numbers<T>(given);
    for (Index row = 0; row < rows; row += lanes<T>) {
      const auto numbers = numbers_at<T>(shared, given, row);
      const auto whole = settle(states, row, given, numbers);
      Real values;
      if constexpr (!recipe.is_backward()) {
        values =
            result == ops::lse ? Row::logsumexp(whole) : Row::sink_gradient(whole, Real{}, numbers);
      } else if (recipe.weighs_scores && result == ops::grad_temperature) {
        values = Row::temperature_gradient(whole, grad_lse_at<T>(given, row), numbers);
      } else {
        values = Row::sink_gradient(whole, grad_lse_at<T>(given, row), numbers);
      }
      store(static_cast<T*>(to) + row, values);
    }
  }

  static Fills excluded(Block finishes, Index rows, const Numbers& given, void* to) {
    using Bits = Vector<Word<T>>;
    const auto shared = splat_numbers<T>(given);
    Bits differing{};
    Bits set{};
    for (Index row = 0; row < rows; row += lanes<T>) {
      const auto finish = load_finish<typename Row::Finish, T>(finishes, row);
      const Real fill = Row::excluded(finish);
      const auto numbers = numbers_at<T>(shared, given, row);
      Real emitted;
      if constexpr (recipe.is_loss()) {
        emitted =
            Row::settled(finish, Row::gradient(finish, Row::padding(), Real{}, Real{}, numbers));
      } else {
        emitted = Row::result(finish, Row::padding(), Real{}, numbers);
      }
      store(static_cast<T*>(to) + row, fill);
      const auto in_use = Bits(lane_numbers<T>() < static_cast<T>(rows - row));
      differing |= in_use & (Bits(fill) ^ Bits(emitted));
      set |= in_use & Bits(fill);
    }
    return {.are_emitted = !any(differing), .are_zero = !any(set)};
  }

 private:
  using Real = Vector<T>;
  using Row = ops::RowFor<Math<T>, recipe>;
  using State = ops::State<Real>;

  static SOFTLIGHT_INLINE State load_state(Block block, Index row) {
    State state = Row::start(load(line_of<T>(block, 0) + row));
    for_each_sum<recipe>([&](ops::Field field, int line) SOFTLIGHT_LAMBDA {
      state[field] = load(line_of<T>(block, line) + row);
    });
    return state;
  }

  static SOFTLIGHT_INLINE auto settle(Block states, Index row, const Numbers& given,
                                      const ops::Coefficients<Real>& numbers) {
    const State state = load_state(states, row);
    if (given.sink == nullptr) return Row::settle(state, numbers);
    const Real sink = load(static_cast<const T*>(given.sink) + row);
    if constexpr (recipe.formula == ops::Formula::softmax_grad_from_y) {
      if (given.sink_is_probability) return Row::settle_saved(state, sink, numbers);
    }
    return Row::settle(state, sink, numbers);
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
