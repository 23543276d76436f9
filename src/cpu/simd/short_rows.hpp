// The pipeline of softmax for short rows, with a row in each lane. Each turn transposes the next
// strip in, weighs this one and transposes the last one out. The bits are those of tile.hpp.
#pragma once

#include "cpu/simd/move.hpp"
#include "cpu/simd/pipeline.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// Needs contiguous rows, at least as many as a vector has lanes, and each at least a piece long.
template <class T, class Format, bool scales>
class ShortRowPipeline {
 public:
  static void run(const PipelineArguments& given_arguments, const Numbers& given) {
    const PipelineArguments arguments = given_arguments;
    const auto numbers = splat_numbers<T>(given);
    // The last strip may overlap the one before, and is read before that one is written.
    const auto first_row = [&](Index strip) SOFTLIGHT_LAMBDA {
      return smaller(strip * step, arguments.rows - step);
    };
    const Index strips = (arguments.rows + step - 1) / step;
    T* next = line_of<T>(arguments.scores, 0);
    T* current = line_of<T>(arguments.scores, 1);
    T* last = line_of<T>(arguments.scores, 2);
    Real max = read_strip(arguments, 0, current, numbers);
    Finish finish{};
    for (Index strip = 0; strip < strips; ++strip) {
      const Real next_max =
          strip + 1 < strips ? read_strip(arguments, first_row(strip + 1), next, numbers) : max;
      const State state = weigh_strip(arguments, first_row(strip), current, max, numbers);
      if (strip > 0) emit_strip(arguments, first_row(strip - 1), last, finish, numbers);
      finish = Whole::finish(Whole::settle(state, numbers), state.max, Real{}, numbers);
      max = next_max;
      T* const spent = last;
      last = current;
      current = next;
      next = spent;
    }
    emit_strip(arguments, first_row(strips - 1), last, finish, numbers);
  }

 private:
  using Real = Vector<T>;
  using Row = ops::Row<Math<T>, softmax_recipe>;
  using Whole = ops::Row<WithoutExp<T>, softmax_recipe>;
  using Finish = typename Whole::Finish;
  using State = ops::State<Real>;
  using Coefficients = ops::Coefficients<Real>;
  using Stored = typename Format::Stored;

  static constexpr Index step = lanes<T>;

  static SOFTLIGHT_INLINE Stored* row_of(Block array, const PipelineArguments& arguments,
                                         Index row) {
    return static_cast<Stored*>(array.data) + row * arguments.width;
  }

  /// Gives the rows' maxima.
  static SOFTLIGHT_INLINE Real read_strip(const PipelineArguments& arguments, Index row, T* scores,
                                          const Coefficients& numbers) {
    const Stored* source = row_of(arguments.source, arguments, row);
    Real max = -Math<T>::infinity();
    cover(arguments.width, piece<T>, [&](Index at) SOFTLIGHT_LAMBDA {
      auto vectors = read_squares<Format, T>(source + at, arguments.width);
      unrolled<piece<T>>([&](int i) SOFTLIGHT_LAMBDA {
        const Real score = scales ? vectors[i] * numbers.gain : vectors[i];
        store(scores + (at + i) * step, score);
        max = Math<T>::max(score, max);
      });
    });
    return max;
  }

  /// Turns scores into weights where they lie.
  static SOFTLIGHT_INLINE State weigh_strip(const PipelineArguments& arguments, Index row,
                                            T* scores, Real max, const Coefficients& numbers) {
    const Stored* source = row_of(arguments.source, arguments, row);
    const Stored* out = row_of(arguments.out, arguments, row);
    const State start = Row::start(max);
    const Real pivot = Row::pivot(start.max);
    State state = start;
    for (Index at = 0; at < arguments.width;) {
      State part = start;
      for (const Index end = smaller(at + group_vectors, arguments.width); at < end; ++at) {
        fetch<3>(source, at * step * sizeof(Stored) + arguments.source_ahead_bytes);
        fetch<3>(out, at * step * sizeof(Stored) + arguments.out_ahead_bytes);
        const Real score = load(scores + at * step);
        const Real weight = Row::weight(score, pivot, numbers);
        Row::add_weighted(part, score, weight, Real{}, pivot);
        store(scores + at * step, weight);
      }
      state = Row::join(state, part);
    }
    return state;
  }

  static SOFTLIGHT_INLINE void emit_strip(const PipelineArguments& arguments, Index row,
                                          const T* weights, const Finish& finish,
                                          const Coefficients& numbers) {
    Stored* out = row_of(arguments.out, arguments, row);
    cover(arguments.width, piece<T>, [&](Index at) SOFTLIGHT_LAMBDA {
      Vectors<T, piece<T>> results;
      unrolled<piece<T>>([&](int i) SOFTLIGHT_LAMBDA {
        const Real weight = load(weights + (at + i) * step);
        results[i] = Whole::result_weighted(finish, weight, weight, Real{}, numbers);
      });
      write_squares<Format, T>(out + at, arguments.width, results);
    });
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
