// The pipeline of a gradient from y: it sums a row, and emits it while it is still in L1. The bits
// are those of tile.hpp.
#pragma once

#include "cpu/simd/stream.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// With `fetches`, the pipeline prefetches its arrays. That only costs time if they are in cache.
template <class T, ops::Recipe recipe, class Format, bool streams, bool fetches = streams>
class GradientPipeline {
 public:
  static void run(const PipelineArguments& given_arguments, const Numbers& given) {
    if constexpr (!fetches) {
      using Fetching = GradientPipeline<T, recipe, Format, streams, true>;
      if (given_arguments.has_distant_cache) return Fetching::run(given_arguments, given);
    }
    const PipelineArguments arguments = given_arguments;
    const auto numbers = splat_numbers<T>(given);
    Finish finish{};
    for (Index row = -1; row < arguments.rows; ++row) {
      const bool has_next = row + 1 < arguments.rows;
      if (overlaps && row >= 0 && has_next) {
        finish = turn<true, overlaps>(arguments, numbers, row, finish);
        continue;
      }
      if (row >= 0) turn<false, true>(arguments, numbers, row, finish);
      if (has_next) finish = turn<true, false>(arguments, numbers, row, finish);
    }
  }

 private:
  using Real = Vector<T>;
  using Row = ops::Row<Math<T>, recipe>;
  using Finish = typename Row::Finish;
  using State = ops::State<Real>;
  using Stored = typename Format::Stored;

  static constexpr Index step = lanes<T>;
  /// One loop over two rows hides conversions, exponentials and distant memory. With only a near
  /// cache to wait for it gains 5% on an idle core, and loses 15% on one that another thread
  /// shares.
  static constexpr bool overlaps =
      fetches || !std::is_same_v<Stored, T> || recipe.formula != ops::Formula::softmax_grad_from_y;

  /// Emits `row`, and gives the Finish of the one after it.
  template <bool sums, bool emits>
  static SOFTLIGHT_INLINE Finish turn(const PipelineArguments& arguments,
                                      const ops::Coefficients<Real>& numbers, Index row,
                                      const Finish& finish) {
    const Stored* y = line_of<Stored>(arguments.source, emits ? row : 0);
    const Stored* grad = line_of<Stored>(arguments.grad, emits ? row : 0);
    Stored* out = line_of<Stored>(arguments.out, emits ? row : 0);
    const Stored* next_y = line_of<Stored>(arguments.source, sums ? row + 1 : 0);
    const Stored* next_grad = line_of<Stored>(arguments.grad, sums ? row + 1 : 0);

    const auto add = [&](State& state, Index at) SOFTLIGHT_LAMBDA {
      if constexpr (!sums) return;
      if constexpr (fetches) {
        fetch<3>(next_y + at, arguments.source_ahead_bytes);
        fetch<3>(next_grad + at, arguments.grad_ahead_bytes);
      }
      Row::add_weighted(state, read<Format, T>(next_y + at), Real{},
                        read<Format, T>(next_grad + at), Real{});
    };
    // Empty rows are overwritten afterwards, which saves all other rows a select.
    Finish as_live = finish;
    as_live.total = Math<T>::constant(1);
    const auto result = [&](Index at) SOFTLIGHT_LAMBDA {
      return Row::result(as_live, read<Format, T>(y + at), read<Format, T>(grad + at), numbers);
    };
    const auto emit = [&](Index at, Real results) SOFTLIGHT_LAMBDA {
      if constexpr (emits && fetches && !streams) fetch<3>(out + at, arguments.out_ahead_bytes);
      if constexpr (emits) write<Format, streams>(out + at, results);
    };

    // A row's remainder overlaps the vector before, and `out` may be the gradient.
    const Index whole = arguments.width & -step;
    const Index last = arguments.width - step;
    const bool has_rest = !streams && whole != arguments.width;
    const Real rest = has_rest ? result(last) : Real{};
    State state = Row::start();
    State earlier = Row::start();
    for (Index at = 0; at < whole;) {
      carry<Row>(at / step, state, earlier);
      State part = Row::start();
      State other = Row::start();
      const Index end = smaller(at + group_vectors * step, whole);
      for (; at + step < end; at += 2 * step) {
        // Loads go first: one that follows a store to the same place in another page waits for it.
        add(part, at);
        add(other, at + step);
        const Real second = result(at + step);
        emit(at, result(at));
        emit(at + step, second);
      }
      part = Row::join(part, other);
      if (at < end) {
        add(part, at);
        emit(at, result(at));
        at = end;
      }
      state = Row::join(state, part);
    }
    if (has_rest) {
      State part = Row::start();
      add(part, last);
      emit(last, rest);
      state = Row::join(state, only_last<T, recipe>(arguments.width - whole, part));
    }
    if (emits && finish.total[0] == 0) {
      cover(arguments.width, step,
            [&](Index at) SOFTLIGHT_LAMBDA { emit(at, Row::excluded(finish)); });
    }
    state = Row::join(state, earlier);
    const State of_row{state.max, splat(total(state.sum)), Real{}, splat(total(state.dot))};
    const bool is_pulled = sums && arguments.grad_lse.data != nullptr;
    const Real pull = is_pulled ? splat(*line_of<T>(arguments.grad_lse, row + 1)) : Real{};
    return Row::finish(Row::settle(of_row, numbers), of_row.max, pull, numbers);
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
