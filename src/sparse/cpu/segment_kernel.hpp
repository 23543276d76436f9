// The row maths on runs of any length, with a vector's lanes along the run. Each step is a loop of
// its own over all runs, so that the processor overlaps the folds of short ones.
#pragma once

#include "cpu/simd/math.hpp"
#include "sparse/cpu/kernels.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <class T>
SOFTLIGHT_INLINE ops::Coefficients<Vector<T>> splat_all(const ops::Coefficients<double>& numbers) {
  return {Math<T>::constant(numbers.gain), Math<T>::constant(numbers.sharpness),
          Math<T>::constant(numbers.slope), Math<T>::constant(numbers.empty_fill)};
}

template <class T, ops::Recipe recipe>
class SegmentKernel {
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
  using Real = Vector<T>;
  using Row = ops::Row<Math<T>, recipe>;
  using State = ops::State<Real>;
  using Finish = typename Row::Finish;
  using Numbers = ops::Coefficients<Real>;
  static constexpr int step = lanes<T>;
  /// A sum starts anew after this many entries, which keeps its chain of roundings short.
  static constexpr int group = 16 * step;
  static constexpr bool keeps_weights =
      recipe.reads_scores() && recipe.formula != ops::Formula::log_softmax;

  SOFTLIGHT_INLINE SegmentKernel(const sparse::Line& line, const Given& given)
      : source_(static_cast<const T*>(line.source)),
        grad_(static_cast<const T*>(line.grad)),
        weights_(static_cast<T*>(line.weights)),
        out_(static_cast<T*>(line.out)),
        runs_(static_cast<T*>(line.runs)),
        numbers_(splat_all<T>(given)) {}

  [[nodiscard]] SOFTLIGHT_INLINE T* field(int index) const {
    return runs_ + index * sparse::line_pitch;
  }
  [[nodiscard]] SOFTLIGHT_INLINE Real value(int at) const {
    return recipe.reads_scores() ? load(source_ + at) * numbers_.gain : load(source_ + at);
  }
  [[nodiscard]] SOFTLIGHT_INLINE Real grad(int at) const {
    return recipe.reads_grad() ? load(grad_ + at) : Real{};
  }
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

  const T* source_;
  const T* grad_;
  T* weights_;
  T* out_;
  T* runs_;
  Numbers numbers_;
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
