// The row maths for entries in any order, in f32. Single numbers go to and from each segment's cell
// in a table, and all the rest is flat passes over a line.
#pragma once

#include "families/sparse/cpu/line_kernel.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <ops::Recipe recipe>
class TableKernel : LineKernel<float, recipe> {
 public:
  using Given = ops::Coefficients<double>;
  /// The sum, then the ties and the dot where the recipe has them.
  static constexpr int dot_field = recipe.counts_ties() ? 2 : 1;
  static constexpr int sum_fields = dot_field + (recipe.reads_grad() ? 1 : 0);

  static void raise(const sparse::Line& line, sparse::Cells cells, const Given& given,
                    float* maxima) {
    const auto* source = static_cast<const float*>(line.source);
    const auto gain = static_cast<float>(given.gain);
    for (int at = 0; at < cells.count; ++at) {
      float& max = maxima[cells.segments[at] * cells.pitch];
      const float score = source[at] * gain;
      max = score > max ? score : max;
    }
  }

  static void add(const sparse::Line& line, sparse::Cells cells, const Given& given,
                  const float* maxima, double* sums) {
    const TableKernel kernel(line, given);
    for (int at = 0; at < cells.count && recipe.reads_scores(); ++at) {
      kernel.field(0)[at] = maxima[cells.segments[at] * cells.pitch];
    }
    for (int at = 0; at < cells.count; at += step) {
      State state = Row::start();
      Row::add(state, kernel.value(at), kernel.grad(at), Row::pivot(load(kernel.field(0) + at)),
               kernel.numbers_);
      store(kernel.field(0) + at, state.sum);
      if constexpr (recipe.counts_ties()) store(kernel.field(1) + at, state.ties);
      if constexpr (recipe.reads_grad()) store(kernel.field(dot_field) + at, state.dot);
    }
    for (int at = 0; at < cells.count; ++at) {
      double* const cell = sums + cells.segments[at] * cells.pitch * sum_fields;
      for (int field = 0; field < sum_fields; ++field) cell[field] += kernel.field(field)[at];
    }
  }

  static void finish(const float* maxima, const double* sums, int count, const Given& given,
                     float* finishes) {
    const auto numbers = splat_all<float>(given);
    for (int first = 0; first < count; first += step) {
      const auto used = static_cast<int>(smaller(step, count - first));
      State state = Row::start();
      for (int lane = 0; lane < used; ++lane) {
        const double* cell = sums + (first + lane) * sum_fields;
        if constexpr (recipe.reads_scores()) state.max[lane] = maxima[first + lane];
        state.sum[lane] = static_cast<float>(cell[0]);
        if constexpr (recipe.counts_ties()) state.ties[lane] = static_cast<float>(cell[1]);
        if constexpr (recipe.reads_grad()) state.dot[lane] = static_cast<float>(cell[dot_field]);
      }
      Finish whole = Row::finish(Row::settle(state, numbers), state.max, Vector<float>{}, numbers);
      for (int lane = 0; lane < used; ++lane) {
        for (int field = 0; field < finish_fields; ++field) {
          finishes[(first + lane) * finish_fields + field] = kept(whole, field)[lane];
        }
      }
    }
  }

  static void emit(const sparse::Line& line, sparse::Cells cells, const Given& given,
                   const float* finishes) {
    const TableKernel kernel(line, given);
    for (int at = 0; at < cells.count; ++at) {
      const float* cell = finishes + cells.segments[at] * cells.pitch * finish_fields;
#pragma GCC unroll 4
      for (int field = 0; field < finish_fields; ++field) kernel.field(field)[at] = cell[field];
    }
    for (int at = 0; at < cells.count; at += step) {
      Finish whole{};
#pragma GCC unroll 4
      for (int field = 0; field < finish_fields; ++field) {
        kept(whole, field) = load(kernel.field(field) + at);
      }
      store(kernel.out_ + at,
            Row::result(whole, kernel.value(at), kernel.grad(at), kernel.numbers_));
    }
  }

  /// A forward formula reads only the pivot and one more.
  static constexpr int finish_fields = recipe.is_backward() ? 4 : 2;

 private:
  using Base = LineKernel<float, recipe>;
  using Base::Base;
  using Base::step;
  using typename Base::Finish;
  using typename Base::Row;
  using typename Base::State;

  static SOFTLIGHT_INLINE Vector<float>& kept(Finish& finish, int field) {
    if (field == 0) return finish.pivot;
    if (field == 1 && recipe.formula != ops::Formula::log_softmax) return finish.factor;
    return field == 3 ? finish.total : finish.offset;
  }
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
