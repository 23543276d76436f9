// The row maths on runs of any length, with a vector's lanes along the run. Each step is a loop of
// its own over all runs, so that the processor overlaps the work on short ones.
#pragma once

#include "families/sparse/cpu/line_kernel.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <class T, ops::Recipe recipe>
class SegmentKernel : LineKernel<T, recipe> {
 public:
  using Given = ops::Coefficients<double>;

  static void normalise(const sparse::Line& line, sparse::Runs runs, const Given& given) {
    const SegmentKernel kernel(line, given);
    reduce(line, runs, given);
    for (int run = 0; run < runs.count; run += step) {
      const State state{load(kernel.field(0) + run), load(kernel.field(1) + run),
                        load(kernel.field(2) + run), load(kernel.field(3) + run)};
      const Finish finish =
          Row::finish(Row::settle(state, kernel.numbers_), state.max, Real{}, kernel.numbers_);
      store(kernel.field(0) + run, finish.pivot);
      store(kernel.field(1) + run, finish.factor);
      store(kernel.field(2) + run, finish.offset);
      store(kernel.field(3) + run, finish.total);
    }
    // A run may write past its end, since the next run overwrites that.
    const int reach = reach_of(runs);
    for (int run = 0; run < runs.count; ++run) {
      const Finish finish{splat(kernel.field(0)[run]), splat(kernel.field(1)[run]),
                          splat(kernel.field(2)[run]), splat(kernel.field(3)[run])};
      const int end = end_of(runs, run, reach);
      int at = runs.starts[run];
      do {
        fetch(line, ops::out, at);
        store(kernel.out_ + at, Row::result_weighted(finish, kernel.value(at), kernel.weight(at),
                                                     kernel.grad(at), kernel.numbers_));
      } while ((at += step) < end);
    }
  }

  static sparse::PartState reduce_part(const sparse::Line& line, int begin, int end,
                                       const Given& given) {
    const std::int32_t starts[]{begin, end};  // NOLINT(modernize-avoid-c-arrays): see vector.hpp
    reduce(line, {starts, 1}, given);
    const SegmentKernel kernel(line, given);
    return {*kernel.field(0), *kernel.field(1), *kernel.field(2), *kernel.field(3)};
  }

  /// For T = double. Each part is rescaled once, and they are joined as a tree.
  static sparse::PartFinish merge_parts(const sparse::PartState* parts, Index count,
                                        const Given& given) {
    const Numbers numbers = splat_all<T>(given);
    T max = -__builtin_inf();
    for (Index part = 0; part < count; ++part) max = parts[part].max > max ? parts[part].max : max;
    const State state = join_parts(parts, count, max, numbers);
    const Finish finish = Row::finish(Row::settle(state, numbers), state.max, Real{}, numbers);
    return {finish.pivot[0], finish.factor[0], finish.offset[0], finish.total[0]};
  }

  static void emit_part(const sparse::Line& line, int count, const sparse::PartFinish& whole,
                        const Given& given) {
    const SegmentKernel kernel(line, given);
    const Finish finish{Math<T>::constant(whole.pivot), Math<T>::constant(whole.factor),
                        Math<T>::constant(whole.offset), Math<T>::constant(whole.total)};
    for (int at = 0; at < count; at += step) {
      store(kernel.out_ + at,
            Row::result(finish, kernel.value(at), kernel.grad(at), kernel.numbers_));
    }
  }

 private:
  using Base = LineKernel<T, recipe>;
  using Base::Base;
  using Base::field, Base::grad, Base::value, Base::step, Base::numbers_, Base::weights_;
  using typename Base::Finish, typename Base::Numbers, typename Base::Real, typename Base::Row,
      typename Base::State;

  /// A sum starts anew after this many entries, which keeps its chain of roundings short.
  static constexpr int group = 16 * step;

  [[nodiscard]] SOFTLIGHT_INLINE Real weight(int at) const {
    return recipe.reads_scores() ? load(weights_ + at) : Real{};
  }
  static SOFTLIGHT_INLINE void fetch(const sparse::Line& line, ops::Operand operand, int at) {
    __builtin_prefetch(reinterpret_cast<const void*>(line.ahead[operand] + at * sizeof(T)), 0, 2);
  }

  /// A loop that ends with each short run would often be mispredicted. So all runs take at least
  /// this many entries, which covers most of them; those past a run's end count as padding.
  static SOFTLIGHT_INLINE int reach_of(sparse::Runs runs) {
    if (runs.count == 0) return step;
    const int usual = (runs.starts[runs.count] - runs.starts[0]) * 3 / (2 * runs.count);
    return static_cast<int>(smaller(usual, 3 * step));
  }
  static SOFTLIGHT_INLINE int end_of(sparse::Runs runs, int run, int reach) {
    const int least = runs.starts[run] + reach;
    return runs.starts[run + 1] > least ? runs.starts[run + 1] : least;
  }
  /// A vector's worth of runs are folded together.
  static SOFTLIGHT_INLINE bool ends_batch(sparse::Runs runs, int run) {
    return (run & (step - 1)) == step - 1 || run + 1 == runs.count;
  }
  /// For each lane of a run's first vector, the entries from there to the end.
  static SOFTLIGHT_INLINE Real left_in(sparse::Runs runs, int run) {
    return static_cast<T>(runs.starts[run + 1] - runs.starts[run]) - lane_numbers<T>();
  }

  SOFTLIGHT_INLINE void find_maxima(sparse::Runs runs, int reach) const {
    Vectors<T, step> maxima;
    unrolled<step>([&](int place) SOFTLIGHT_LAMBDA { maxima[place] = Real{}; });
    for (int run = 0; run < runs.count; ++run) {
      Real max = -Math<T>::infinity();
      Real left = left_in(runs, run);
      int at = runs.starts[run];
      const int end = end_of(runs, run, reach);
      do {
        max = left > 0 ? Math<T>::max(value(at), max) : max;
        left -= T{step};
      } while ((at += step) < end);
      maxima[run & (step - 1)] = max;
      if (!ends_batch(runs, run)) continue;
      const auto larger = [](Real a, Real b) SOFTLIGHT_LAMBDA { return Math<T>::max(a, b); };
      store(field(0) + (run & -step), fold_each(maxima, larger));
    }
  }

  /// Each entry gets its run's pivot, so that the exponentials waste no lanes.
  SOFTLIGHT_INLINE void find_weights(const sparse::Line& line, sparse::Runs runs, int reach) const {
    for (int run = 0; run < runs.count; ++run) {
      const Real max = splat(field(0)[run]);
      int at = runs.starts[run];
      const int end = end_of(runs, run, reach);
      do {
        store(weights_ + at, max);
      } while ((at += step) < end);
    }
    for (int at = runs.starts[0], end = runs.starts[runs.count]; at < end; at += step) {
      fetch(line, ops::source, at);
      store(weights_ + at, Row::weight(value(at), Row::pivot(load(weights_ + at)), numbers_));
    }
  }

  SOFTLIGHT_INLINE void find_sums(const sparse::Line& line, sparse::Runs runs, int reach) const {
    Vectors<T, step> sums;
    Vectors<T, step> ties;
    Vectors<T, step> dots;
    unrolled<step>([&](int place)
                       SOFTLIGHT_LAMBDA { sums[place] = ties[place] = dots[place] = Real{}; });
    for (int run = 0; run < runs.count; ++run) {
      const Real pivot = Row::pivot(splat(field(0)[run]));
      Real left = left_in(runs, run);
      Real sum{};
      Real tie{};
      Real dot{};
      int at = runs.starts[run];
      const int end = end_of(runs, run, reach);
      do {
        State state;
        state.sum = state.ties = state.dot = Real{};
        const int group_end = at + group < end ? at + group : end;
        do {
          if constexpr (!recipe.reads_scores()) fetch(line, ops::source, at);
          if constexpr (recipe.reads_grad()) fetch(line, ops::grad, at);
          Row::add_weighted(state, left > 0 ? value(at) : Row::padding(),
                            left > 0 ? weight(at) : Real{}, left > 0 ? grad(at) : Real{}, pivot);
          left -= T{step};
        } while ((at += step) < group_end);
        sum += state.sum;
        tie += state.ties;
        dot += state.dot;
      } while (at < end);
      sums[run & (step - 1)] = sum;
      if constexpr (recipe.counts_ties()) ties[run & (step - 1)] = tie;
      if constexpr (recipe.reads_grad()) dots[run & (step - 1)] = dot;
      if (!ends_batch(runs, run)) continue;
      const auto plus = [](Real a, Real b) SOFTLIGHT_LAMBDA { return a + b; };
      const int first = run & -step;
      if constexpr (!recipe.reads_scores()) store(field(0) + first, Real{});
      store(field(1) + first, fold_each(sums, plus));
      store(field(2) + first, recipe.counts_ties() ? fold_each(ties, plus) : Real{});
      store(field(3) + first, recipe.reads_grad() ? fold_each(dots, plus) : Real{});
    }
  }

  /// Leaves each run's state, and its weights.
  [[gnu::noinline]] static void reduce(const sparse::Line& line, sparse::Runs runs,
                                       const Given& given) {
    if (runs.count == 0) return;
    const SegmentKernel kernel(line, given);
    const int reach = reach_of(runs);
    if constexpr (recipe.reads_scores()) {
      kernel.find_maxima(runs, reach);
      kernel.find_weights(line, runs, reach);
    }
    kernel.find_sums(line, runs, reach);
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the count
  static State join_parts(const sparse::PartState* parts, Index count, T max,
                          const Numbers& numbers) {
    if (count == 1) {
      const State part{splat(parts->max), splat(parts->sum), splat(parts->ties), splat(parts->dot)};
      return Row::rebase(part, splat(max), numbers);
    }
    const Index half = count / 2;
    return Row::join(join_parts(parts, half, max, numbers),
                     join_parts(parts + half, count - half, max, numbers));
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
