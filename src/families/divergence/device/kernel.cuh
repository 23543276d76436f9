// A divergence on the multipass schedule: the two sums, the terms, and the gradients.
#pragma once

#include "cuda/device/multipass.cuh"
#include "cuda/device/total.cuh"
#include "families/divergence/device/arguments.hpp"

namespace softlight::cuda {

template <Plan plan, DivergenceWork work>
class DivergenceKernel {
 public:
  using Given = DivergenceArguments<ArgumentsOf<plan>>;

  static SOFTLIGHT_INLINE void run(const Given& given) { DivergenceKernel(given).run_row(); }

 private:
  using Real = RealOf<plan>;
  using Pair = ops::Both<Real>;
  using Row = ops::DivergenceRow<Math<Real>, ops::DivergenceKind{work.kind}>;
  using Record = ops::DivergenceRecord<Real>;
  using Passes = RowPasses<plan>;
  using Raw = typename Passes::Raw;
  using Scores = typename Passes::Scores;
  static constexpr int vector = plan.vector;
  static constexpr Plan teacher_plan =
      reading(plan, ops::grad, work.scales_teacher, work.caps_teacher);

  /// The weights of one side, against a pivot that follows the scores up. It moves only by steps
  /// of 1 or more in z, so the roundings of those moves do not add up.
  struct Weights {
    Real sharpness;
    Real pivot = -Math<Real>::infinity();
    RunningSum<plan> sum = {};

    static SOFTLIGHT_INLINE Real finite(Real pivot) {
      return pivot == -Math<Real>::infinity() ? 0 : pivot;
    }

    SOFTLIGHT_INLINE void move_to(Real higher) {
      sum.scale(Math<Real>::exp(pivot - finite(higher), sharpness));
      pivot = higher;
    }

    SOFTLIGHT_INLINE void add(const Scores& scores) {
      Real top = scores.at[0].value;
      SOFTLIGHT_UNROLL
      for (int index = 1; index < vector; ++index) top = ptx::max(top, scores.at[index].value);
      if ((top - pivot) * sharpness > 1) move_to(top);
      Real weights[vector];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        weights[index] = Math<Real>::exp(scores.at[index].value - finite(pivot), sharpness);
      }
      sum.add(weights);
    }
  };

  struct Sums {
    Pair parts;
    Real witness;
  };

  SOFTLIGHT_INLINE explicit DivergenceKernel(const Given& given)
      : given_(given), seat_(given.rows), passes_(given.rows, seat_) {}

  [[nodiscard]] SOFTLIGHT_INLINE const ops::DivergenceNumbers<Real>& numbers() const {
    if constexpr (sizeof(Real) == 4) {
      return given_.narrow;
    } else {
      return given_.wide;
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE const Rows<plan>& rows() const { return passes_.rows(); }
  [[nodiscard]] SOFTLIGHT_INLINE Real coldness() const { return rows().numbers(0).sharpness; }

  /// A temperature that is not allowed spoils the row through the student's gain.
  [[nodiscard]] SOFTLIGHT_INLINE ops::Both<Scores> scores_of(const Raw& raw) const {
    const auto& [student, teacher] = numbers().sides;
    return {
        Passes::template scores<plan, ops::source>(raw, {rows().numbers(0).gain, student.softcap}),
        Passes::template scores<teacher_plan, ops::grad>(raw, {teacher.gain, teacher.softcap})};
  }

  SOFTLIGHT_INLINE void run_row() {
    Row row(numbers(), coldness(), plan.summarises() ? summarise() : load_record());
    if (row.record().unit.student == 0) passes_.leave_out();
    if constexpr (work.measures) {
      measure(row);
      store_results(row);
    }
    if constexpr (plan.has(ops::out) || plan.has(ops::side)) store_gradients(row);
  }

  [[nodiscard]] SOFTLIGHT_INLINE Record load_record() const {
    Record record;
    record.for_each([&](Real& field, int place) SOFTLIGHT_LAMBDA {
      field = rows().template row_value<ops::record>(0, Real{0}, place);
    });
    return record;
  }

  SOFTLIGHT_INLINE Record summarise() {
    if constexpr (!plan.summarises()) return {};
    const auto& sides = numbers().sides;
    Weights student{ops::sharpness_of<Math<Real>>(sides.student.stretch, coldness())};
    Weights teacher{ops::sharpness_of<Math<Real>>(sides.teacher.stretch, coldness())};
    passes_.await_parking();
    passes_.for_each([&](const Raw& raw, int /*offset*/) SOFTLIGHT_LAMBDA {
      const auto scores = scores_of(raw);
      student.add(scores.student);
      teacher.add(scores.teacher);
    });
    const Pair pivot =
        team_.all(Pair{student.pivot, teacher.pivot}, [](Pair a, Pair b) SOFTLIGHT_LAMBDA {
          return Pair{ptx::max(a.student, b.student), ptx::max(a.teacher, b.teacher)};
        });
    student.move_to(pivot.student);
    teacher.move_to(pivot.teacher);
    const Pair sum = team_.all(Pair{student.sum.value(), teacher.sum.value()},
                               [](Pair a, Pair b) SOFTLIGHT_LAMBDA { return added(a, b); });
    return ops::start_record<Math<Real>>(
        Pair{Weights::finite(pivot.student), Weights::finite(pivot.teacher)}, sum);
  }

  static SOFTLIGHT_INLINE Pair added(Pair left, Pair right) {
    return {left.student + right.student, left.teacher + right.teacher};
  }

  SOFTLIGHT_INLINE void measure(Row& row) {
    ops::Both<RunningSum<plan>> parts;
    Real witness = -Math<Real>::infinity();
    passes_.for_each([&](const Raw& raw, int /*offset*/) SOFTLIGHT_LAMBDA {
      const auto [student, teacher] = scores_of(raw);
      ops::Both<Real[vector]> terms;
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        const Pair own = row.terms({student.at[index].value, teacher.at[index].value}, witness);
        terms.student[index] = own.student;
        terms.teacher[index] = own.teacher;
      }
      if (Row::has_part.student) parts.student.add(terms.student);
      if (Row::has_part.teacher) parts.teacher.add(terms.teacher);
    });
    const Sums sums =
        team_.all(Sums{{parts.student.value(), parts.teacher.value()}, witness},
                  [](const Sums& a, const Sums& b) SOFTLIGHT_LAMBDA {
                    return Sums{added(a.parts, b.parts), ptx::max(a.witness, b.witness)};
                  });
    row.set_parts(sums.parts, sums.witness);
  }

  SOFTLIGHT_INLINE void store_results(const Row& row) const {
    if (seat_.leads()) {
      if constexpr (plan.has(ops::lse)) rows().template store_row_value<ops::lse>(0, row.value());
      if constexpr (plan.has(ops::record)) store_record(row.record());
    }
    if constexpr (work.has_total) store_terms(row.value());
  }

  SOFTLIGHT_INLINE void store_record(Record record) const {
    record.for_each([&](Real field, int place) SOFTLIGHT_LAMBDA {
      rows().template store_row_value<ops::record>(0, field, place);
    });
  }

  SOFTLIGHT_INLINE void store_terms(double value) const {
    constexpr int warps = plan.team_warps() > 1 ? 1 : plan.threads / warp_size;
    const unsigned thread = ptx::thread_index<plan.threads>();
    if (seat_.part != 0 || thread / warp_size >= warps) return;
    WideTerms terms;
    if (seat_.leads() && rows().exists() && rows().is_kept(0))
      terms = {value, 1, value * WideTerms::shrinkage};
    const auto add = [](const WideTerms& a, const WideTerms& b) SOFTLIGHT_LAMBDA { return a + b; };
    terms = combine_lanes<1, plan.across>(terms, add);
    terms = combine_lanes<plan.team_threads(), warp_size>(terms, add);
    if (thread % warp_size == 0)
      store_group_terms(given_.terms, seat_.group * warps + thread / warp_size, terms);
  }

  SOFTLIGHT_INLINE void store_gradients(const Row& row) const {
    Real upstream = rows().template row_value<ops::grad_lse>(0, Real{0});
    if (given_.mean_factor != nullptr)
      upstream *= static_cast<Real>(load_one<Type::f64>(given_.mean_factor, 0));
    const Pair factor = row.factors(upstream);
    passes_.template for_each<true>([&](const Raw& raw, int offset) SOFTLIGHT_LAMBDA {
      ops::Both<Real[vector]> results = {};
      if (raw.in_range != 0) {
        const auto scores = scores_of(raw);
        SOFTLIGHT_UNROLL
        for (int index = 0; index < vector; ++index) {
          const auto& student = scores.student.at[index];
          const auto& teacher = scores.teacher.at[index];
          const Pair own = row.gradients({student.value, teacher.value});
          results.student[index] =
              own.student * factor.student * (plan.capped ? student.cap_slope : 1);
          results.teacher[index] =
              own.teacher * factor.teacher * (work.caps_teacher ? teacher.cap_slope : 1);
        }
        scores.student.for_each_excluded([&](int index) SOFTLIGHT_LAMBDA {
          results.student[index] = results.teacher[index] = 0;
        });
      }
      store_if<ops::out>(offset, results.student);
      store_if<ops::side>(offset, results.teacher);
    });
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void store_if([[maybe_unused]] int offset,
                                 [[maybe_unused]] const Real (&values)[vector]) const {
    if constexpr (plan.has(operand)) passes_.template store<operand>(offset, values);
  }

  const Given& given_;
  Exchange<plan> team_;
  Seat<plan> seat_;
  Passes passes_;
};

}  // namespace softlight::cuda
