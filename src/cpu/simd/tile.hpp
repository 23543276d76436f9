// The kernels that work on tiles, a strip at a time.
#pragma once

#include "cpu/simd/states.hpp"
#include "cpu/simd/stream.hpp"
#include "cpu/simd/strip.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <ops::Recipe recipe>
inline constexpr bool uses_weights =
    recipe.reads_scores() && recipe.writes_elements() &&
    recipe.formula != ops::Formula::log_softmax && !recipe.is_loss();

/// `Format` is that of the source, the gradient and the output.
template <class T, ops::Recipe recipe, Lanes lie, class Format = OwnFormat<T>>
class TileKernel {
 public:
  static void reduce(const Tile& tile, const Numbers& given, Block states) {
    with_width(tile, [&](Tile own) SOFTLIGHT_LAMBDA { reduce_strips(own, given, states); });
  }

  static void emit(const Tile& tile, const Numbers& given, Block finishes) {
    with_width(tile, [&](Tile own) SOFTLIGHT_LAMBDA { emit_strips(own, given, finishes); });
  }

 private:
  using Real = Vector<T>;
  using Row = ops::RowFor<Math<T>, recipe>;
  using Finish = typename Row::Finish;
  using State = ops::State<Real>;
  using Operand = Strip<typename Format::Stored, lie>;

  static constexpr bool along = lie == Lanes::along;
  static constexpr bool reads_scores = recipe.reads_scores();
  static constexpr bool reads_grad = recipe.reads_grad();
  static constexpr Index strip_rows = along ? 1 : lanes<T>;
  static constexpr Index step = along ? lanes<T> : 1;
  /// Along rows, prefetches pay only in a loop with an exponential to hide them. Across rows they
  /// always pay, and a second pass that needs no weights has no `reduce` to issue them.
  static constexpr bool reduce_fetches = !along || reads_scores;
  static constexpr bool emit_fetches =
      along ? recipe.formula == ops::Formula::log_softmax_grad_from_y || recipe.is_loss()
            : !uses_weights<recipe>;
  /// Spread the streamed stores over the loop, so that they overlap with the arithmetic.
  static constexpr bool drains_pending =
      along && reads_scores && recipe.writes_elements() && std::is_same_v<Format, OwnFormat<T>>;

  /// Makes a width of 2 a constant: in a plain loss over two classes, loops would double the cost.
  template <class Body>
  static SOFTLIGHT_INLINE void with_width(Tile tile, Body body) {
    constexpr bool is_plain_loss =
        recipe.formula == ops::Formula::logsumexp ||
        (recipe.formula == ops::Formula::loss_grad && !recipe.soft && !recipe.entropy);
    if constexpr (!along && is_plain_loss) {
      if (tile.width == 2) {
        tile.width = 2;  // now a constant
        return body(tile);
      }
    }
    body(tile);
  }

  static SOFTLIGHT_INLINE void reduce_strips(Tile& tile, const Numbers& given, Block states) {
    const auto shared = splat_numbers<T>(given);
    if (reads_scores && tile.maxima != nullptr) {
      __builtin_memcpy(states.data, tile.maxima, tile.rows * sizeof(T));
    } else if constexpr (reads_scores) {
      // All the maxima come first, so that no strip waits for its own.
      for (Index row = 0; row < tile.rows; row += strip_rows) {
        const Real max = strip_max({tile.source, row}, tile.width);
        if constexpr (along) {
          line_of<T>(states, 0)[row] = greatest(max);
        } else {
          store_first(line_of<T>(states, 0) + row, max, tile.rows - row);
        }
      }
    }
    for (Index row = 0; row < tile.rows; row += strip_rows) {
      State start = reads_scores ? Row::start(row_values<T, lie>(states.data, row)) : Row::start();
      State state = strip_state(tile, row, start, numbers_at<T, lie>(shared, given, row));
      if constexpr (along) {
        store_totals<T, recipe>(states, row, state);
      } else {
        store_state<T, recipe>(states, row, tile.rows - row, state);
      }
    }
    if constexpr (drains_pending)
      clear<T>({tile.pending.from, tile.pending.to, tile.pending.count});
  }

  static SOFTLIGHT_INLINE void emit_strips(const Tile& tile, const Numbers& given, Block finishes) {
    const auto shared = splat_numbers<T>(given);
    for (Index row = 0; row < tile.rows; row += strip_rows) {
      emit_strip(tile, row, load_finish<Finish, T, lie>(finishes, row),
                 numbers_at<T, lie>(shared, given, row));
    }
  }

  static SOFTLIGHT_INLINE Real load_grad(const Operand& grad, Index at) {
    if constexpr (reads_grad) return read<Format, T>(grad[at]);
    return Real{};
  }

  static SOFTLIGHT_INLINE Real load_for_loss(Block block, Index row, Index at) {
    if constexpr (recipe.soft || recipe.smooth) return load(Strip<T, lie>(block, row)[at]);
    return Real{};
  }

  static SOFTLIGHT_INLINE void emit_strip(const Tile& tile, Index row, const Finish& finish,
                                          const ops::Coefficients<Real>& numbers) {
    const Operand source(tile.source, row);
    const Strip<T, lie> weights(tile.weights, row);
    const Operand grad(tile.grad, row);
    const Operand out(tile.out, row);
    Prefetcher<lie, recipe> next(tile, row / strip_rows);
    const auto result = [&](Index at) SOFTLIGHT_LAMBDA {
      // Each formula needs its weight or its source, not both.
      const Real value = uses_weights<recipe> ? load(weights[at]) : read<Format, T>(source[at]);
      if constexpr (recipe.is_loss()) {
        const Real class_weight = load_for_loss(tile.class_weights, row, at);
        return Row::settled(
            finish, Row::gradient(finish, value, load_grad(grad, at), class_weight, numbers));
      } else {
        return Row::result_weighted(finish, value, value, load_grad(grad, at), numbers);
      }
    };
    // A row's remainder overlaps the vector before, and `out` may be an input. Only a remainder is
    // read early, since a read out of order throws the processor's own prefetching off.
    const Index whole = tile.width & -step;
    const Index last = tile.width - step;
    const Real rest = whole != tile.width ? result(last) : Real{};
#pragma GCC unroll 4
    for (Index at = 0; at < whole; at += step) {
      write<Format, false>(out[at], result(at));
      if constexpr (emit_fetches) next.step();
    }
    if (whole != tile.width) write<Format, false>(out[last], rest);
  }

  /// Ignores NaNs, which show in the sum.
  static SOFTLIGHT_INLINE Real strip_max(const Operand& scores, Index width) {
    const auto with = [&](Real max, Index at) SOFTLIGHT_LAMBDA {
      return Math<T>::max(read<Format, T>(scores[at]), max);
    };
    Real a = -Math<T>::infinity();
    Index at = 0;
    if (width >= 4 * step) {
      Real b = a;
      Real c = a;
      Real d = a;
      for (; at + 4 * step <= width; at += 4 * step) {
        a = with(a, at);
        b = with(b, at + step);
        c = with(c, at + 2 * step);
        d = with(d, at + 3 * step);
      }
      a = Math<T>::max(Math<T>::max(a, b), Math<T>::max(c, d));
    }
    for (; at < width; at += step) a = with(a, smaller(at, width - step));
    return a;
  }

  static SOFTLIGHT_INLINE State strip_state(Tile& tile, Index row, const State& start,
                                            const ops::Coefficients<Real>& numbers) {
    const Operand source(tile.source, row);
    const Operand grad(tile.grad, row);
    const Strip<T, lie> weights(tile.weights, row);
    Prefetcher<lie, recipe> next(tile, row / strip_rows);
    const Real pivot = Row::pivot(start.max);
    const auto add = [&](State& state, Real value, Index at) SOFTLIGHT_LAMBDA {
      const Real weight = Row::weight(value, pivot, numbers);
      if constexpr (recipe.is_loss()) {
        Row::add_weighted(state, value, weight, load_grad(grad, at),
                          load_for_loss(tile.class_weights, row, at),
                          load_for_loss(tile.included, row, at), pivot, numbers);
      } else {
        Row::add_weighted(state, value, weight, load_grad(grad, at), pivot);
      }
      if constexpr (uses_weights<recipe>) store(weights[at], weight);
      if constexpr (reduce_fetches) next.step();
    };

    // A row's remainder is the end of a vector that overlaps the one before. It is read first,
    // since the weights may overwrite the scores.
    const Index rest = tile.width % step;
    const Index whole = tile.width - rest;
    const Real last = rest != 0 ? read<Format, T>(source[tile.width - step]) : Real{};
    State state = start;
    for (Index at = 0; at < whole;) {
      State part = start;
      const Index end = smaller(at + group_vectors * step, whole);
      if constexpr (along && !reads_scores) {  // With so little work, one chain would be the limit.
        State other = start;
        for (; at + step < end; at += 2 * step) {
          add(part, read<Format, T>(source[at]), at);
          add(other, read<Format, T>(source[at + step]), at + step);
        }
        part = Row::join(part, other);
      }
      if constexpr (drains_pending) {
        // The pending store may lie where the weights go, so it stays ahead of them.
        constexpr Index burst_size = burst_vectors * step;
        while (tile.pending.count >= burst_size && at + burst_size <= end) {
          drain<T, burst_vectors>(tile.pending);
          for (const Index stop = at + burst_size; at < stop; at += step)
            add(part, read<Format, T>(source[at]), at);
        }
        for (Index early = at; tile.pending.count != 0 && early < end; early += step) {
          drain<T>(tile.pending);
        }
        // The commonest loop of all takes a whole group with no test between its vectors.
        if (is_f32<T> && !reads_grad && at + group_vectors * step == end) {
#pragma GCC unroll 16
          for (Index ahead = 0; ahead < group_vectors * step; ahead += step) {
            add(part, read<Format, T>(source[at + ahead]), at + ahead);
          }
          at = end;
        }
      }
      for (; at < end; at += step) add(part, read<Format, T>(source[at]), at);
      state = Row::join(state, part);
    }
    if (rest != 0) {
      State part = start;
      if constexpr (drains_pending) drain<T>(tile.pending);
      add(part, last, tile.width - step);
      state = Row::join(state, only_last<T, recipe>(rest, part));
    }
    return state;
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
