// What both back ends know of a selection: its operands, a row's rule, and its probabilities.
// `Math` is as in core/maths/loss.hpp, for scalars.
#pragma once

#include "core/maths/philox.hpp"

namespace softlight::selection {

enum class Kind : unsigned char { sample, truncate, topk, gradient };

/// The family's own per-row arrays reuse operand slots of the loss, which no shared loader reads.
inline constexpr ops::Operand row_temperature = ops::row_loss;
inline constexpr ops::Operand row_top_k = ops::target_weight;
inline constexpr ops::Operand row_top_p = ops::row_entropy;
inline constexpr ops::Operand row_min_p = ops::reduction;
inline constexpr ops::Operand mask_bits = ops::grad_temperature;
/// Each row's own seed. With one seed for all, this is a counter: the offset is the row's number.
inline constexpr ops::Operand seeds = ops::grad_sink;
inline constexpr ops::Operand indices = ops::classes;
/// The value at each of `indices`; in a backward call, its gradient.
inline constexpr ops::Operand values = ops::sink;

/// A score is the stored value or its negative, unless there is a bias or a softcap. So scores are
/// ranked unrounded, and z is the score times `stretch`, over the temperature.
template <class Real>
struct Numbers {
  Real stretch;
  Real chain;  // from z to x, but for the temperature and the cap's slope
  Real temperature;
  Real min_p;
};

/// The other options that are the same for every row.
struct Settings {
  double top_p;
  long long top_k;  // for topk_softmax, k
  unsigned long long seed;
  unsigned long long offset;
  const char* seed_on_device;  // if not null, replaces the two above
  long long first_row;         // the number of the row at offset 0
  /// From one of a row's numbers to its next.
  long long seed_stride;
  long long bits_stride;
  long long index_stride;
  long long value_stride;
  bool log;
  bool renormalizes;  // the probabilities are over what is kept
  bool may_be_greedy;
  bool wants_raw;
};

/// One row's options, with every step that is off or that another implies taken out.
template <class Real>
struct Rule {
  Real sharpness;   // from a score to z
  Real slope;       // from z to x, but for the cap's slope
  long long top_k;  // 0 if it is off
  double top_p;     // 1 if it is off
  Real min_p;
  bool is_valid;
};

template <class Math, class Real = typename Math::Real>
SOFTLIGHT_INLINE Rule<Real> make_rule(const Numbers<Real>& numbers, long long top_k, double top_p,
                                      long long width, bool may_be_greedy) {
  const auto [stretch, chain, temperature, min_p] = numbers;
  const bool is_greedy = temperature == 0;
  // NOLINTNEXTLINE(misc-redundant-expression): each is true but for NaN
  const bool are_numbers = top_p == top_p && min_p == min_p;
  const bool is_valid =
      are_numbers &&
      (is_greedy ? may_be_greedy : temperature > 0 && temperature < Math::infinity());
  // Leaves room to multiply by log2(e), and keeps -inf from meeting a 0.
  const Real sharpest = Math::constant(Math::largest / 2);
  const Real sharpness =
      is_greedy ? 1 : Math::max(stretch / temperature, Math::constant(4 / Math::largest));
  const Real slope = is_greedy ? 0 : chain / temperature;
  const Rule<Real> rule{sharpness > sharpest ? sharpest : sharpness,
                        slope > sharpest ? sharpest : Math::max(slope, -sharpest),
                        top_k > 0 && top_k < width ? top_k : 0,
                        top_p < 1 ? top_p : 1,
                        min_p,
                        is_valid};
  if (is_greedy || rule.top_k == 1 || top_p <= 0 || min_p > 1)
    return {rule.sharpness, rule.slope, 1, 1, 0, is_valid};
  return rule;
}

/// 2^64 u, for the row's uniform number u.
SOFTLIGHT_INLINE unsigned long long uniform(unsigned long long seed, unsigned long long row,
                                            unsigned long long offset) {
  const ops::PhiloxBlock block = ops::philox(row, offset, seed);
  const unsigned long long high = block.word[1];
  return (high << 32 | block.word[0]) >> 11 << 11;
}

/// The softmax of some of a row's scores, the largest of them included.
template <class Math>
struct Normaliser {
  using Real = typename Math::Real;

  Real max;  // -inf if there are none, and NaN or +inf in a row that is spoilt
  Real sharpness;
  Real rest;  // the sum of the weights less 1, with its digits

  [[nodiscard]] SOFTLIGHT_INLINE bool is_spoilt() const { return !(max < Math::infinity()); }
  /// The probability of the largest.
  [[nodiscard]] SOFTLIGHT_INLINE Real unit() const {
    return is_spoilt() ? Math::nan() : max == -Math::infinity() ? 0 : Math::reciprocal(1 + rest);
  }
  [[nodiscard]] SOFTLIGHT_INLINE Real logsumexp() const {
    return max > -Math::infinity() && max < Math::infinity() ? max * sharpness + Math::log1p(rest)
                                                             : max;
  }

  /// A probability or its logarithm, with `constant(log)`, which a loop works out once.
  [[nodiscard]] SOFTLIGHT_INLINE Real value(Real score, bool log, Real constant) const {
    const Real depth = score - (max == -Math::infinity() ? 0 : max);
    return log ? depth * sharpness - constant : Math::exp(depth, sharpness) * constant;
  }
  [[nodiscard]] SOFTLIGHT_INLINE Real constant(bool log) const {
    return !log || is_spoilt() || max == -Math::infinity() ? unit() : Math::log1p(rest);
  }
};

/// What the backward pass needs of a row. An element is kept if its score is above `lowest`, or
/// equal to that at an index up to `last`.
enum RecordField : unsigned char {
  max_field,
  unit_field,        // of the softmax that gave the results; 0 in an empty row, NaN in a spoilt one
  whole_unit_field,  // the same of the whole row, if the call has an lse
  lowest_field,
  last_field,
};
inline constexpr int record_size = last_field + 1;

}  // namespace softlight::selection
