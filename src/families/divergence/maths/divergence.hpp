// The maths of a divergence, for GPU scalars and CPU vectors.
//
// A first pass finds each side's pivot and sum. A second adds up one term for each class, which is
// never negative, so nothing cancels. With x = log(q / p), a term of KL(P, Q) is q - p - p x: the
// first two add up to 0 over the row. Near x = 0 it is a series in x, and x itself comes from
// differences of scores, and not from rounded probabilities. JS is two such sums against the
// mixture.
//
// `Math` is as in core/maths/loss.hpp, with abs(t), fma(a, b, c), and log(t) of a normal number.
#pragma once

#include "core/maths/unrounded.hpp"

namespace softlight::ops {

enum class DivergenceKind : unsigned char { kl, reverse_kl, js };

template <class Value>
struct Both {
  Value student;
  Value teacher;
};

template <class Real>
struct DivergenceNumbers {
  Both<Unrounded<Real>> sides;
  Both<Real> shares;  // of the mixture
};

/// All that the gradients need of a row.
template <class Real>
struct DivergenceRecord {
  static constexpr int size = 7;

  Both<Real> pivot;
  Both<Real> unit;  // the probability at the pivot; 0 in an empty row
  Real shift;       // the logarithm of the student's sum over the teacher's
  /// The divergence of each side from the other, or for JS from the mixture. KL uses one part, and
  /// the other is 0.
  Both<Real> part;

  /// Calls `visit(field, place)`.
  template <class Visit>
  SOFTLIGHT_INLINE void for_each(const Visit& visit) {
    visit(pivot.student, 0);
    visit(pivot.teacher, 1);
    visit(unit.student, 2);
    visit(unit.teacher, 3);
    visit(shift, 4);
    visit(part.student, 5);
    visit(part.teacher, 6);
  }
};

/// How steeply a side's weights fall with its scores, at 1 / temperature.
template <class Math, class Real = typename Math::Real>
SOFTLIGHT_INLINE Real sharpness_of(Real stretch, Real coldness) {
  const Real sharpest = Math::constant(Math::largest / 2);
  return stretch * coldness > sharpest ? sharpest : stretch * coldness;
}

/// A pivot is a score within 1 of the largest z, or 0 if there is none. `sum` is of the weights
/// against it.
template <class Math, class Real = typename Math::Real>
SOFTLIGHT_INLINE DivergenceRecord<Real> start_record(Both<Real> pivot, Both<Real> sum) {
  const Real zero = Math::constant(0.0);
  const auto unless_empty = [&](Real value) SOFTLIGHT_LAMBDA {
    return sum.student == zero ? zero : sum.teacher == zero ? zero : value;
  };
  const Both<Real> unit{unless_empty(Math::reciprocal(sum.student)),
                        unless_empty(Math::reciprocal(sum.teacher))};
  const Real excess = sum.student - sum.teacher;
  const Real size = Math::log1p(excess * (excess < zero ? -unit.student : unit.teacher));
  return {pivot, unit, unless_empty(excess < zero ? -size : size), {zero, zero}};
}

template <class Math, DivergenceKind kind>
class DivergenceRow {
 public:
  using Real = typename Math::Real;
  static constexpr Both<bool> has_part{kind != DivergenceKind::kl,
                                       kind != DivergenceKind::reverse_kl};

  SOFTLIGHT_INLINE DivergenceRow(const DivergenceNumbers<Real>& numbers, Real coldness,
                                 const DivergenceRecord<Real>& record)
      : record_(record),
        shares_(numbers.shares),
        sharpness_{sharpness_of<Math>(numbers.sides.student.stretch, coldness),
                   sharpness_of<Math>(numbers.sides.teacher.stretch, coldness)},
        ratio_(numbers.sides.student.stretch / numbers.sides.teacher.stretch),
        slope_{numbers.sides.student.chain * coldness, numbers.sides.teacher.chain * coldness} {}

  /// What one class adds to the parts. `witness` starts at -inf. It records whether some class has
  /// any probability on KL's weighting side, however small, and none on the other.
  [[nodiscard]] SOFTLIGHT_INLINE Both<Real> terms(Both<Real> score, Real& witness) const {
    const Class own = class_of(score);
    const Real none = -Math::infinity();
    if constexpr (kind == DivergenceKind::kl) {
      witness = score.student == none ? Math::max(witness, score.teacher) : witness;
      return {zero(), kl_term(own.teacher, own.student, own.log_ratio)};
    } else if constexpr (kind == DivergenceKind::reverse_kl) {
      witness = score.teacher == none ? Math::max(witness, score.student) : witness;
      return {kl_term(own.student, own.teacher, -own.log_ratio), zero()};
    } else {
      const Mixture mixture = mixture_of(own);
      const auto term = [&](Real probability, Real excess) SOFTLIGHT_LAMBDA {
        const Real far = times_log(probability * mixture.inverse) - excess;
        return mixture.mass * (is_small(excess) ? bend(excess, zero()) : far);
      };
      return {term(own.student, mixture.excess.student), term(own.teacher, mixture.excess.teacher)};
    }
  }

  /// Takes the sums of all `terms`.
  SOFTLIGHT_INLINE void set_parts(Both<Real> sums, Real witness) {
    const Real spoilt =
        record_.shift * zero() + (record_.unit.student + record_.unit.teacher) * zero();
    const auto part = [&](Real sum) SOFTLIGHT_LAMBDA {
      const Real whole = witness > -Math::infinity() ? Math::infinity() : sum;
      return if_live((whole < zero() ? zero() : whole) + spoilt);
    };
    if constexpr (has_part.student) record_.part.student = part(sums.student);
    if constexpr (has_part.teacher) record_.part.teacher = part(sums.teacher);
  }

  [[nodiscard]] SOFTLIGHT_INLINE const DivergenceRecord<Real>& record() const { return record_; }

  [[nodiscard]] SOFTLIGHT_INLINE Real value() const {
    const auto& [student, teacher] = record_.part;
    if constexpr (kind != DivergenceKind::js) return student + teacher;
    return shares_.student * student + shares_.teacher * teacher;
  }

  /// The two sides' factors, given the upstream gradient of `value`.
  [[nodiscard]] SOFTLIGHT_INLINE Both<Real> factors(Real upstream) const {
    const Both<Real> factor{upstream * slope_.student, upstream * slope_.teacher};
    if constexpr (kind != DivergenceKind::js) return factor;
    return {factor.student * shares_.student, factor.teacher * shares_.teacher};
  }

  /// The gradients of one class, before `factors` and `if_live` are applied.
  [[nodiscard]] SOFTLIGHT_INLINE Both<Real> gradients(Both<Real> score) const {
    const Class own = class_of(score);
    const Both<Real>& part = record_.part;
    if constexpr (kind == DivergenceKind::kl) {
      return {own.student - own.teacher, times(own.teacher, -own.log_ratio - part.teacher)};
    } else if constexpr (kind == DivergenceKind::reverse_kl) {
      return {times(own.student, own.log_ratio - part.student), own.teacher - own.student};
    } else {
      const Mixture mixture = mixture_of(own);
      const auto gradient = [&](Real probability, Real excess, Real mean) SOFTLIGHT_LAMBDA {
        const Real far = times_log(probability * mixture.inverse);
        return Math::fma(mixture.mass, is_small(excess) ? bend(excess, excess) : far,
                         -probability * mean);
      };
      return {gradient(own.student, mixture.excess.student, part.student),
              gradient(own.teacher, mixture.excess.teacher, part.teacher)};
    }
  }

  /// An empty row may hold anything on its other side.
  [[nodiscard]] SOFTLIGHT_INLINE Real if_live(Real value) const {
    return record_.unit.student == zero() ? zero() : value;
  }

 private:
  static constexpr bool is_wide = Math::largest > 1e39;
  static constexpr double smallest = is_wide ? 0x1p-1021 : 0x1p-125;

  struct Class {
    Real student;  // q
    Real teacher;  // p
    Real log_ratio;
  };

  struct Mixture {
    Real mass;
    Real inverse;
    Both<Real> excess;  // of each probability over the mass, as a share of that
  };

  static SOFTLIGHT_INLINE Real zero() { return Math::constant(0.0); }

  /// A product in which 0 times infinity is 0.
  static SOFTLIGHT_INLINE Real times(Real probability, Real value) {
    return probability == zero() ? zero() : probability * value;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Class class_of(Both<Real> score) const {
    const Real student = score.student - record_.pivot.student;
    const Real teacher = score.teacher - record_.pivot.teacher;
    return {Math::exp(student, sharpness_.student) * record_.unit.student,
            Math::exp(teacher, sharpness_.teacher) * record_.unit.teacher,
            Math::fma(Math::fma(student, ratio_, -teacher), sharpness_.teacher, -record_.shift)};
  }

  /// Whether the ratio is near enough to 1 for the series below.
  static SOFTLIGHT_INLINE auto is_near(Real log_ratio) {
    return Math::abs(log_ratio) < Math::constant(0.5);
  }
  static SOFTLIGHT_INLINE auto is_small(Real excess) {
    return Math::abs(excess) < Math::constant(0.25);
  }

  static constexpr double inverse_factorial(int number) {
    double factorial = 1;
    for (int factor = 2; factor <= number; ++factor) factorial *= factor;
    return 1 / factorial;
  }

  /// (exp(x) - 1 - x) / x^2, from the term of x^power on.
  template <int power = 2>
  static SOFTLIGHT_INLINE Real exp_tail([[maybe_unused]] Real x) {
    constexpr double coefficient = inverse_factorial(power);
    if constexpr (power == (is_wide ? 15 : 7)) {
      return Math::constant(coefficient);
    } else {
      return Math::fma(exp_tail<power + 1>(x), x, Math::constant(coefficient));
    }
  }

  /// ((1 + y) log(1 + y) - y) / y^2, in the same way.
  template <int power = 2>
  static SOFTLIGHT_INLINE Real log_tail([[maybe_unused]] Real y) {
    constexpr double coefficient = (power % 2 == 0 ? 1.0 : -1.0) / (power * (power - 1));
    if constexpr (power == (is_wide ? 23 : 8)) {
      return Math::constant(coefficient);
    } else {
      return Math::fma(log_tail<power + 1>(y), y, Math::constant(coefficient));
    }
  }

  /// (1 + y) log(1 + y) - y + addend.
  static SOFTLIGHT_INLINE Real bend(Real y, Real addend) {
    return Math::fma(log_tail(y), y * y, addend);
  }

  static SOFTLIGHT_INLINE Real times_log(Real ratio) {
    return ratio * Math::log(Math::max(ratio, Math::constant(smallest)));
  }

  /// `x` is the logarithm of `other` over `own`.
  static SOFTLIGHT_INLINE Real kl_term(Real own, Real other, Real x) {
    const Real moment = own * x;
    const Real far = own == zero() ? other : (other - own) - moment;
    return is_near(x) ? moment * x * exp_tail(x) : far;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Mixture mixture_of(const Class& own) const {
    const Real x = own.log_ratio;
    const Real near = own.teacher * Math::fma(exp_tail(x), x * x, x);
    const Real difference = is_near(x) ? near : own.student - own.teacher;
    const Real mass = Math::fma(shares_.student, own.student, shares_.teacher * own.teacher);
    const Real least = Math::constant(smallest);
    const Real inverse = Math::reciprocal(mass < least ? least : mass);
    const Real share = difference * inverse;
    return {mass, inverse, {share * shares_.teacher, -share * shares_.student}};
  }

  DivergenceRecord<Real> record_;
  Both<Real> shares_;
  Both<Real> sharpness_;
  Real ratio_;
  Both<Real> slope_;
};

}  // namespace softlight::ops
