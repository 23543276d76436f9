// A divergence's kernels. This file is compiled once for each instruction set.
#include "families/divergence/cpu/kernels.hpp"

#include "cpu/simd/math.hpp"
#include "cpu/simd/strip.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {
namespace {

using ops::Both;
using ops::DivergenceKind;

/// A panel's numbers, as the strip at `row` sees them.
template <class T, Lanes lie>
struct OfStrip {
  using Real = Vector<T>;

  SOFTLIGHT_INLINE T* line(int place) const {
    return static_cast<T*>(lines.records.data) + place * lines.records.pitch;
  }

  SOFTLIGHT_INLINE Real coldness() const {
    const PerRow& values = lines.coldness;
    return values.each != nullptr ? row_values<T, lie>(values.each, row)
                                  : Math<T>::constant(values.all);
  }

  SOFTLIGHT_INLINE ops::DivergenceRecord<Real> record() const {
    ops::DivergenceRecord<Real> record;
    record.for_each([&](Real& field, int place)
                        SOFTLIGHT_LAMBDA { field = row_values<T, lie>(line(place), row); });
    return record;
  }

  SOFTLIGHT_INLINE void keep(ops::DivergenceRecord<Real> record) const {
    record.for_each([&](Real field, int place)
                        SOFTLIGHT_LAMBDA { store(line(place) + row, field); });
  }

  /// A row that is all -inf has a pivot of 0.
  SOFTLIGHT_INLINE Both<Real> pivots() const {
    const auto finite = [&](int place) SOFTLIGHT_LAMBDA {
      const Real pivot = row_values<T, lie>(line(place), row);
      return pivot == -Math<T>::infinity() ? Real{} : pivot;
    };
    return {finite(0), finite(1)};
  }

  SOFTLIGHT_INLINE Both<Real> sums() const {
    Both<Real> sums{};
    for (int lane = 0; lane < lanes<T>; ++lane) {
      sums.student[lane] = static_cast<T>(lines.sums.student[row + lane]);
      sums.teacher[lane] = static_cast<T>(lines.sums.teacher[row + lane]);
    }
    return sums;
  }

  template <DivergenceKind kind>
  SOFTLIGHT_INLINE ops::DivergenceRow<Math<T>, kind> divergence() const {
    const auto number = [](double value) SOFTLIGHT_LAMBDA { return Math<T>::constant(value); };
    const auto side = [&](const ops::Unrounded<double>& own) SOFTLIGHT_LAMBDA {
      return ops::Unrounded<Real>{{}, {}, number(own.stretch), number(own.chain)};
    };
    const auto& [sides, shares] = lines.numbers;
    return {{{side(sides.student), side(sides.teacher)},
             {number(shares.student), number(shares.teacher)}},
            coldness(),
            record()};
  }

  SOFTLIGHT_INLINE void raise(T* maxima, Real values) const {
    if constexpr (lie == Lanes::across)
      return store(maxima + row, Math<T>::max(values, load(maxima + row)));
    const T top = greatest(values);
    if (top > maxima[row]) maxima[row] = top;
  }

  SOFTLIGHT_INLINE void add(double* sums, Real values) const {
    if constexpr (lie == Lanes::across) {
      for (int lane = 0; lane < lanes<T>; ++lane) sums[row + lane] += values[lane];
    } else {
      sums[row] += total(values);
    }
  }

  const DivergenceLines& lines;
  Index row;
};

template <class T, Lanes lie>
struct Walk {
  using Real = Vector<T>;
  using Own = OfStrip<T, lie>;
  static constexpr Index strip_rows = lie == Lanes::along ? 1 : lanes<T>;
  static constexpr Index step = lie == Lanes::along ? lanes<T> : 1;

  static SOFTLIGHT_INLINE Both<Real> scores_at(const TilePair& tile, Index row, Index at) {
    return {load(Strip<T, lie>(tile.scores.student, row)[at]),
            load(Strip<T, lie>(tile.scores.teacher, row)[at])};
  }

  /// Adds `terms(scores)` over a strip to the sums of its rows.
  template <class Terms>
  static SOFTLIGHT_INLINE void add_up(const TilePair& given, const Own& own, Terms terms) {
    const TilePair tile = given;
    const Index whole = tile.width / step * step;
    Both<Real> sums{};
    if (whole < tile.width) {  // The last vector overlaps the one before.
      const auto is_new = lane_numbers<T>() >= static_cast<T>(whole + step - tile.width);
      const auto [student, teacher] = scores_at(tile, own.row, tile.width - step);
      const Real none = -Math<T>::infinity();
      sums = terms(Both<Real>{is_new ? student : none, is_new ? teacher : none});
    }
    for (Index at = 0; at < whole;) {
      Both<Real> group{};
      for (const Index end = smaller(at + group_vectors * step, whole); at < end; at += step) {
        const auto [student, teacher] = terms(scores_at(tile, own.row, at));
        group = {group.student + student, group.teacher + teacher};
      }
      sums = {sums.student + group.student, sums.teacher + group.teacher};
    }
    own.add(own.lines.sums.student, sums.student);
    own.add(own.lines.sums.teacher, sums.teacher);
  }

  static void raise(const TilePair& given, const DivergenceLines& lines) {
    const TilePair tile = given;
    for (Index row = 0; row < lines.rows; row += strip_rows) {
      Both<Real> top{-Math<T>::infinity(), -Math<T>::infinity()};
      cover(tile.width, step, [&](Index at) SOFTLIGHT_LAMBDA {
        const auto [student, teacher] = scores_at(tile, row, at);
        top = {Math<T>::max(student, top.student), Math<T>::max(teacher, top.teacher)};
      });
      const Own own{lines, row};
      own.raise(own.line(0), top.student);
      own.raise(own.line(1), top.teacher);
    }
  }

  static void add_weights(const TilePair& tile, const DivergenceLines& lines) {
    for (Index row = 0; row < lines.rows; row += strip_rows) {
      const Own own{lines, row};
      const auto sharpness_of = [&](const ops::Unrounded<double>& side) SOFTLIGHT_LAMBDA {
        return ops::sharpness_of<Math<T>>(Math<T>::constant(side.stretch), own.coldness());
      };
      Both<Real> sharpness{sharpness_of(lines.numbers.sides.student),
                           sharpness_of(lines.numbers.sides.teacher)};
      Both<Real> pivot = own.pivots();
      Both<Prefetch> next = tile.next;
      next.student.address += row / strip_rows * next.student.strip_bytes;
      next.teacher.address += row / strip_rows * next.teacher.strip_bytes;
      add_up(tile, own, [&](Both<Real> score) SOFTLIGHT_LAMBDA {
        fetch<2>(next.student.address += next.student.step_bytes);
        fetch<2>(next.teacher.address += next.teacher.step_bytes);
        return Both<Real>{Math<T>::exp(score.student - pivot.student, sharpness.student),
                          Math<T>::exp(score.teacher - pivot.teacher, sharpness.teacher)};
      });
    }
  }

  template <DivergenceKind kind>
  static void add_terms(const TilePair& tile, const DivergenceLines& lines) {
    for (Index row = 0; row < lines.rows; row += strip_rows) {
      const Own own{lines, row};
      auto divergence = own.template divergence<kind>();
      Real witness = -Math<T>::infinity();
      add_up(tile, own,
             [&](Both<Real> score) SOFTLIGHT_LAMBDA { return divergence.terms(score, witness); });
      own.raise(static_cast<T*>(lines.witness),
                witness > -Math<T>::infinity() ? Real{} : -Math<T>::infinity());
    }
  }

  template <DivergenceKind kind, bool to_teacher>
  static void emit_to(const TilePair& given, const DivergenceLines& lines) {
    const TilePair tile = given;
    const Index last = tile.width - step;
    for (Index row = 0; row < lines.rows; row += strip_rows) {
      auto divergence = Own{lines, row}.template divergence<kind>();
      Both<Real> factor = divergence.factors(row_values<T, lie>(lines.upstream, row) *
                                             static_cast<T>(lines.mean_factor));
      const auto put = [&](Index at, Both<Real> scores) SOFTLIGHT_LAMBDA {
        const auto [student, teacher] = divergence.gradients(scores);
        if (!to_teacher || tile.results.student.data != nullptr) {
          store(Strip<T, lie>(tile.results.student, row)[at],
                divergence.if_live(student * factor.student));
        }
        if (to_teacher)
          store(Strip<T, lie>(tile.results.teacher, row)[at],
                divergence.if_live(teacher * factor.teacher));
      };
      // The last vector may overlap the one before, and the results may replace the scores.
      Both<Real> ending = scores_at(tile, row, last);
      for (Index at = 0; at < last; at += step) put(at, scores_at(tile, row, at));
      put(last, ending);
    }
  }

  template <DivergenceKind kind>
  static void emit(const TilePair& tile, const DivergenceLines& lines) {
    (tile.results.teacher.data != nullptr ? emit_to<kind, true> : emit_to<kind, false>)(tile,
                                                                                        lines);
  }
};

template <class T>
void start_records(const DivergenceLines& lines) {
  for (Index row = 0; row < lines.rows; row += lanes<T>) {
    const OfStrip<T, Lanes::across> own{lines, row};
    own.keep(ops::start_record<Math<T>>(own.pivots(), own.sums()));
  }
}

template <class T, DivergenceKind kind>
void end_records(const DivergenceLines& lines) {
  for (Index row = 0; row < lines.rows; row += lanes<T>) {
    const OfStrip<T, Lanes::across> own{lines, row};
    auto divergence = own.template divergence<kind>();
    divergence.set_parts(own.sums(), load(static_cast<const T*>(lines.witness) + row));
    own.keep(divergence.record());
    store(static_cast<T*>(lines.values) + row, divergence.value());
  }
}

template <class T, Lanes lie, DivergenceKind kind>
constexpr DivergenceKernels kernels_of{Walk<T, lie>::raise,  Walk<T, lie>::add_weights,
                                       start_records<T>,     Walk<T, lie>::template add_terms<kind>,
                                       end_records<T, kind>, Walk<T, lie>::template emit<kind>};

template <class T, Lanes lie>
const DivergenceKernels& of_kind(DivergenceKind kind) {
  if (kind == DivergenceKind::js) return kernels_of<T, lie, DivergenceKind::js>;
  return kind == DivergenceKind::kl ? kernels_of<T, lie, DivergenceKind::kl>
                                    : kernels_of<T, lie, DivergenceKind::reverse_kl>;
}

const DivergenceKernels& choose(DivergenceKind kind, Lanes lanes, bool in_f64) {
  if (lanes == Lanes::along)
    return (in_f64 ? of_kind<double, Lanes::along> : of_kind<float, Lanes::along>)(kind);
  return (in_f64 ? of_kind<double, Lanes::across> : of_kind<float, Lanes::across>)(kind);
}

}  // namespace

constinit const DivergenceTable divergence_kernels = choose;

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
