// The row maths on runs of any length, with a vector's lanes along the run. Each step is a loop of
// its own over all runs, so that the processor overlaps the folds of short ones.
#pragma once

#include "sparse/cpu/line_kernel.hpp"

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
    // What a run writes past its end, the next one writes over.
    for (int run = 0; run < runs.count; ++run) {
      const Finish finish{splat(kernel.field(0)[run]), splat(kernel.field(1)[run]),
                          splat(kernel.field(2)[run]), splat(kernel.field(3)[run])};
      const int end = runs.starts[run + 1];
      int at = runs.starts[run];
      do {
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
  using Base::grad, Base::value, Base::step, Base::numbers_, Base::weights_;
  using typename Base::Finish, typename Base::Numbers, typename Base::Real, typename Base::Row,
      typename Base::State;

  /// A sum starts anew after this many entries, which keeps its chain of roundings short.
  static constexpr int group = 16 * step;
  static constexpr bool keeps_weights =
      recipe.reads_scores() && recipe.formula != ops::Formula::log_softmax;

  [[nodiscard]] SOFTLIGHT_INLINE Real weight(int at) const {
    return keeps_weights ? load(weights_ + at) : Real{};
  }
  /// The first `count` lanes of `vector`, and then those of `padding`.
  static SOFTLIGHT_INLINE Real first(int count, Real vector, Real padding) {
    return lane_numbers<T>() < static_cast<T>(count) ? vector : padding;
  }

  [[nodiscard]] SOFTLIGHT_INLINE T largest(int at, int end) const {
    Real max = -Math<T>::infinity();
    for (; at + step < end; at += step) max = Math<T>::max(value(at), max);
    max = Math<T>::max(first(end - at, value(at), max), max);
    return fold(max, [](auto a, auto b) SOFTLIGHT_LAMBDA { return a > b ? a : b; });
  }

  SOFTLIGHT_INLINE void add(State& state, int at, Real value, Real grad, Real pivot) const {
    const Real term = recipe.reads_scores() ? Row::weight(value, pivot, numbers_) : Real{};
    if constexpr (keeps_weights) store(weights_ + at, term);
    Row::add_weighted(state, value, term, grad, pivot);
  }

  [[nodiscard]] SOFTLIGHT_INLINE State sum_up(int at, int end, Real pivot) const {
    State state = Row::start();
    for (; at + step < end; at += step) add(state, at, value(at), grad(at), pivot);
    add(state, at, first(end - at, value(at), Row::padding()), first(end - at, grad(at), Real{}),
        pivot);
    return state;
  }

  /// Leaves each run's state, and its weights.
  [[gnu::noinline]] static void reduce(const sparse::Line& line, sparse::Runs runs,
                                       const Given& given) {
    const SegmentKernel kernel(line, given);
    for (int run = 0; run < runs.count; ++run) {
      kernel.field(0)[run] =
          recipe.reads_scores() ? kernel.largest(runs.starts[run], runs.starts[run + 1]) : 0;
    }
    const auto plus = [](auto a, auto b) SOFTLIGHT_LAMBDA { return a + b; };
    for (int run = 0; run < runs.count; ++run) {
      const Real pivot = Row::pivot(splat(kernel.field(0)[run]));
      const int end = runs.starts[run + 1];
      int at = runs.starts[run];
      State state = Row::start();
      do {
        state = Row::join(state, kernel.sum_up(at, at + group < end ? at + group : end, pivot));
      } while ((at += group) < end);
      kernel.field(1)[run] = fold(state.sum, plus);
      kernel.field(2)[run] = recipe.counts_ties() ? fold(state.ties, plus) : 0;
      kernel.field(3)[run] = recipe.reads_grad() ? fold(state.dot, plus) : 0;
    }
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
