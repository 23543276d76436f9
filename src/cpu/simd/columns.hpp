// The kernel for rows that lie side by side, with a row in each lane. It sweeps a run of columns a
// line at a time, so that memory is read in long stretches whatever the stride. The states wait in
// L1. Up to 256 lines, the bits are those of one tile.
//
// Structs of vectors are not `const` here, since GCC would then keep them on the stack.
#pragma once

#include "cpu/simd/tile.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// Needs at least as many columns as a vector has lanes. A row's bits do not depend on its run.
template <class T, ops::Recipe recipe, class Format>
class ColumnKernel {
 public:
  static void sweep(const Sweep& job, const Numbers& numbers) {
    job.takes_strips ? for_each_run<take_strips>(job, numbers) : for_each_run<take>(job, numbers);
  }

 private:
  using Real = Vector<T>;
  using Row = ops::Row<Math<T>, recipe>;
  using Finish = typename Row::Finish;
  using State = ops::State<Real>;
  using Stored = typename Format::Stored;

  static constexpr Index step = lanes<T>;
  /// This many lines share one load and store of the states. Many more would overflow a set of L1.
  static constexpr int bunch = 4;
  static_assert(group_vectors % bunch == 0);

  /// Each vector of a run has a slot in the room for that run. Elsewhere, the last vector may
  /// overlap the one before.
  struct Run {
    const Sweep& job;
    Block source;
    Block grad;
    Block out;
    Index first;
    Index columns;
    ops::Coefficients<Real> numbers;

    [[nodiscard]] SOFTLIGHT_INLINE Index at(Index slot) const {
      return smaller(slot, columns - step);
    }
    [[nodiscard]] SOFTLIGHT_INLINE Real value(Index line, Index at) const {
      const Real given = read<Format, T>(line_of<Stored>(source, line) + at);
      return recipe.reads_scores() ? given * numbers.gain : given;
    }
    [[nodiscard]] SOFTLIGHT_INLINE Real pull(Index line, Index at) const {
      return recipe.reads_grad() ? read<Format, T>(line_of<Stored>(grad, line) + at) : Real{};
    }
  };

  template <void (*body)(const Run&)>
  static void for_each_run(const Sweep& given_job, const Numbers& given) {
    const Sweep job = given_job;
    auto numbers = splat_numbers<T>(given);
    for (Index block = 0; block < job.blocks; ++block) {
      for (Index first = 0; first < job.columns;) {
        const auto start = [&](const SweptArray& array) SOFTLIGHT_LAMBDA {
          auto* data = static_cast<Stored*>(array.data);
          return Block{data == nullptr ? data : data + block * array.block_stride + first,
                       array.line_stride};
        };
        const Index left = job.columns - first;
        const Index columns = left < job.run_columns + step ? left : job.run_columns;
        body({job, start(job.source), start(job.grad), start(job.out), first, columns, numbers});
        first += columns;
      }
    }
  }

  /// A few lines are taken a vector of columns at a time, with the state in registers.
  static SOFTLIGHT_INLINE void take_strips(const Run& run) {
    const Index lines = run.job.lines;
    const Index last = run.columns - step;
    const bool overlaps = last % step != 0;
    // `out` may be an input, so a last vector that overlaps is read early.
    Vectors<T, group_vectors> rest;
    if (overlaps) {
      take_strip(run, last, [&](int line, Real result) SOFTLIGHT_LAMBDA { rest[line] = result; });
    }
    for (Index at = 0; at <= last; at += step) {
      take_strip(run, at, [&](int line, Real result) SOFTLIGHT_LAMBDA {
        fetch<3>(line_of<Stored>(run.out, line) + at, run.job.out_ahead_bytes);
        write<Format, false>(line_of<Stored>(run.out, line) + at, result);
      });
    }
    for (int line = 0; overlaps && line < lines; ++line)
      write<Format, false>(line_of<Stored>(run.out, line) + last, rest[line]);
  }

  template <class Put>
  static SOFTLIGHT_INLINE void take_strip(const Run& run, Index at, Put put) {
    const Index lines = run.job.lines;
    Vectors<T, group_vectors> values;  // or their weights
    Vectors<T, group_vectors> pulls;
    State state = Row::start();
    for (int line = 0; line < lines; ++line) {
      fetch<3>(line_of<Stored>(run.source, line) + at, run.job.source_ahead_bytes);
      values[line] = run.value(line, at);
      if constexpr (recipe.reads_scores()) {
        state.max = Math<T>::max(values[line], state.max);
      } else {
        fetch<3>(line_of<Stored>(run.grad, line) + at, run.job.grad_ahead_bytes);
        pulls[line] = run.pull(line, at);
        Row::add_weighted(state, values[line], Real{}, pulls[line], Real{});
      }
    }
    const Real pivot = Row::pivot(state.max);
    for (int line = 0; recipe.reads_scores() && line < lines; ++line) {
      const Real weight = Row::weight(values[line], pivot, run.numbers);
      Row::add_weighted(state, values[line], weight, Real{}, pivot);
      if constexpr (uses_weights<recipe>) values[line] = weight;
    }
    auto finish = finish_of(state, run.numbers);
    for (int line = 0; line < lines; ++line) {
      const Real pull = recipe.reads_grad() ? pulls[line] : Real{};
      put(line, Row::result_weighted(finish, values[line], values[line], pull, run.numbers));
    }
  }

  static SOFTLIGHT_INLINE Finish finish_of(State state, const ops::Coefficients<Real>& numbers) {
    using Whole = ops::Row<WithoutExp<T>, recipe>;
    auto finish = Whole::finish(Whole::settle(state, numbers), state.max, Real{}, numbers);
    return {finish.pivot, finish.factor, finish.offset, finish.total};
  }

  static SOFTLIGHT_INLINE void take(const Run& run) {
    const Sweep& job = run.job;
    if (job.stage == ops::Stage::finish) {
      return emit<false>(run, {line_of<T>(job.finishes, 0) + run.first, job.finishes.pitch});
    }
    if constexpr (recipe.reads_scores()) find_maxima(run);
    sum(run, 0, job.lines, 0);
    if (job.fold > 1) fold_sums(run);
    if (job.stage == ops::Stage::partial) {
      for (Index slot = 0; slot < run.columns; slot += step)
        store_state<T, recipe>(job.states, run.first + run.at(slot), step, state_at(run, slot));
      return;
    }
    for (Index slot = 0; slot < run.columns; slot += step)
      store_finish<T>(job.finishes, slot, finish_of(state_at(run, slot), run.numbers));
    if (job.weights.data == nullptr) return emit<false>(run, job.finishes);
    emit<uses_weights<recipe>>(run, job.finishes);
  }

  /// Calls `body` with each line of a bunch that has `count` or more.
  template <class Body>
  static SOFTLIGHT_INLINE void for_each_line(Index count, Body body) {
    unrolled<bunch>([&](int i) SOFTLIGHT_LAMBDA {
      if (i == 0 || i < count) body(i);
    });
  }

  /// The maxima are the first line of the sums, and each level has its own lines.
  static SOFTLIGHT_INLINE Block level_of(Block sums, Index level) {
    return {line_of<T>(sums, level * swept_fields), sums.pitch};
  }

  static SOFTLIGHT_INLINE State load_sums(Block level, Index slot) {
    State state = Row::start();
    ops::for_each_field<recipe>([&](ops::Field field, int line) SOFTLIGHT_LAMBDA {
      if (field != ops::Field::max) state[field] = load(line_of<T>(level, line) + slot);
    });
    return state;
  }

  static SOFTLIGHT_INLINE void store_sums(Block level, Index slot, State state) {
    ops::for_each_field<recipe>([&](ops::Field field, int line) SOFTLIGHT_LAMBDA {
      if (field != ops::Field::max) store(line_of<T>(level, line) + slot, state[field]);
    });
  }

  static SOFTLIGHT_INLINE State state_at(const Run& run, Index slot) {
    State state = load_sums(run.job.sums, slot);
    if constexpr (recipe.reads_scores()) state.max = load(line_of<T>(run.job.sums, 0) + slot);
    return state;
  }

  static SOFTLIGHT_INLINE void find_maxima(const Run& given) {
    Run run = given;
    const Index lines = run.job.lines;
    const std::uintptr_t ahead_bytes = run.job.source_ahead_bytes;
    T* maxima = line_of<T>(run.job.sums, 0);
    for (Index line = 0; line < lines; line += bunch) {
      for (Index slot = 0; slot < run.columns; slot += step) {
        Real max = -Math<T>::infinity();
        for_each_line(lines - line, [&](int i) SOFTLIGHT_LAMBDA {
          fetch<3>(line_of<Stored>(run.source, line + i) + run.at(slot), ahead_bytes);
          max = Math<T>::max(run.value(line + i, run.at(slot)), max);
        });
        store(maxima + slot, line == 0 ? max : Math<T>::max(max, load(maxima + slot)));
      }
    }
    if (run.job.fold > 1) fold_line(run, maxima, [](T a, T b) { return a > b ? a : b; });
  }

  /// Combines the columns of each row, and gives every one of them the result.
  template <class Combine>
  static void fold_line(const Run& run, T* line, Combine combine) {
    const Index fold = run.job.fold;
    T* last = line + run.columns - step;
    T* last_slot = line + ((run.columns - 1) & -step);
    store(last, load(last_slot));
    for (T* row = line; row < line + run.columns; row += fold) {
      for (Index count = fold; count > 1; count -= count / 2) {
        for (Index at = 0; at < count / 2; ++at) row[at] = combine(row[at], row[count - 1 - at]);
      }
      for (Index at = 1; at < fold; ++at) row[at] = row[0];
    }
    store(last_slot, load(last));
  }

  static void fold_sums(const Run& run) {
    ops::for_each_field<recipe>([&](ops::Field field, int line) SOFTLIGHT_LAMBDA {
      if (field == ops::Field::max) return;
      fold_line(run, line_of<T>(run.job.sums, line), [](T a, T b) { return a + b; });
    });
  }

  /// Leaves the sums of lines [begin, end) at `level`.
  // NOLINTNEXTLINE(misc-no-recursion): a tree, with `sweep_levels` levels at most
  static void sum(const Run& run, Index begin, Index end, Index level) {
    const Block into = level_of(run.job.sums, level);
    if (end - begin <= group_vectors) return sum_group(run, begin, end, into);
    Index span = group_vectors;
    while (span * group_vectors < end - begin) span *= group_vectors;
    const Block other = level_of(run.job.sums, level + 1);
    sum(run, begin, begin + span, level);
    for (Index line = begin + span; line < end; line += span) {
      sum(run, line, smaller(line + span, end), level + 1);
      for (Index slot = 0; slot < run.columns; slot += step)
        store_sums(into, slot, Row::join(load_sums(into, slot), load_sums(other, slot)));
    }
  }

  static void sum_group(const Run& given, Index begin, Index end, Block into) {
    Run run = given;
    const T* maxima = line_of<T>(run.job.sums, 0);
    const Block weights = run.job.weights;
    const std::uintptr_t source_ahead_bytes = run.job.source_ahead_bytes;
    const std::uintptr_t grad_ahead_bytes = run.job.grad_ahead_bytes;
    for (Index line = begin; line < end; line += bunch) {
      for (Index slot = 0; slot < run.columns; slot += step) {
        const Index at = run.at(slot);
        const Real pivot = Row::pivot(load(maxima + slot));
        State state = line == begin ? Row::start() : load_sums(into, slot);
        for_each_line(end - line, [&](int i) SOFTLIGHT_LAMBDA {
          const Real value = run.value(line + i, at);
          const Real weight = Row::weight(value, pivot, run.numbers);
          if constexpr (!recipe.reads_scores()) {  // Else this is the second pass.
            fetch<3>(line_of<Stored>(run.source, line + i) + at, source_ahead_bytes);
            fetch<3>(line_of<Stored>(run.grad, line + i) + at, grad_ahead_bytes);
          }
          Row::add_weighted(state, value, weight, run.pull(line + i, at), pivot);
          if (uses_weights<recipe> && weights.data != nullptr)
            store(line_of<T>(weights, line + i) + slot, weight);
        });
        store_sums(into, slot, state);
      }
    }
  }

  template <bool from_weights>
  static void emit(const Run& given, Block finishes) {
    Run run = given;
    const Index lines = run.job.lines;
    const Block weights = run.job.weights;
    const bool streams = run.job.streams;
    const std::uintptr_t ahead_bytes = streams ? 0 : run.job.out_ahead_bytes;
    const Index last = run.columns - step;
    const Index last_slot = (run.columns - 1) & -step;
    const Index last_finish = run.job.stage == ops::Stage::finish ? last : last_slot;
    for (Index line = 0; line < lines; ++line) {
      Stored* out = line_of<Stored>(run.out, line);
      const auto result = [&](Index at, Index slot) SOFTLIGHT_LAMBDA {
        auto finish = load_finish<Finish, T>(finishes, slot == at ? at : last_finish);
        if constexpr (from_weights) {
          const Real weight = load(line_of<T>(weights, line) + slot);
          return Row::result_weighted(finish, Real{}, weight, Real{}, run.numbers);
        }
        return Row::result(finish, run.value(line, at), run.pull(line, at), run.numbers);
      };
      // `out` may be an input, so a last vector that overlaps is read early.
      const Real rest = last != last_slot ? result(last, last_slot) : Real{};
      Index at = 0;
      if constexpr (std::is_same_v<Stored, T>) {
        constexpr int burst = burst_vectors / 2;
        for (; streams && at + (burst - 1) * step <= last; at += burst * step) {
          Vectors<T, burst> results;
          unrolled<burst>(
              [&](int i) SOFTLIGHT_LAMBDA { results[i] = result(at + i * step, at + i * step); });
          unrolled<burst>([&](int i)
                              SOFTLIGHT_LAMBDA { stream_pieces(out + at + i * step, results[i]); });
        }
      }
      for (; at <= last; at += step) {
        fetch_to_write(out + at, ahead_bytes);
        write<Format, false>(out + at, result(at, at));
      }
      if (!streams) fetch_to_write(out + run.columns - 1, ahead_bytes);
      if (last != last_slot) write<Format, false>(out + last, rest);
    }
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
