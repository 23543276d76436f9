// The sum or the mean of one value a row, for any family.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::ops {

/// In the order of the public DType.
enum class Stored : unsigned char { f16, bf16, f32, f64, boolean, u8, i32, i64 };

struct RowArray {
  char* data = nullptr;  // null if absent
  Stored type = Stored::f64;
  long long stride = 0;  // from one pick, class or field to the next
};

/// Where and how the sum over all rows is stored.
struct LossTotal {
  enum class Kind : unsigned char { none, sum, mean };

  Kind kind = Kind::none;
  double empty_fill = 0;
  RowArray out;
  RowArray factor;  // in a mean's state: what the backward call multiplies its gradient by
};

/// What a row adds to the numerator and the denominator of a mean.
template <class Real>
struct LossTerms {
  static constexpr int count = 3;
  static constexpr double shrinkage = 0x1p-64;

  Real loss{};
  Real weight{};
  Real shrunk_loss{};  // times `shrinkage`, for a mean whose numerator overflows

  SOFTLIGHT_INLINE LossTerms operator+(const LossTerms& other) const {
    return {loss + other.loss, weight + other.weight, shrunk_loss + other.shrunk_loss};
  }
};

/// Ends a forward call, with the sums over all rows. `Memory` has
/// `write(array, offset, value)`.
template <class Math, class Memory>
SOFTLIGHT_INLINE void store_total(const LossTotal& total, LossTerms<double> sums) {
  const bool overflows = sums.loss == Math::infinity() || sums.loss == -Math::infinity();
  double result = overflows ? sums.shrunk_loss : sums.loss;
  if (total.kind == LossTotal::Kind::mean) {
    // `result * 0` keeps a NaN that came from rows with no weight.
    result = sums.weight == 0 ? total.empty_fill + result * 0 : result / sums.weight;
  }
  if (overflows) result /= LossTerms<double>::shrinkage;
  Memory::write(total.out, 0, result);
  if (total.factor.data == nullptr) return;
  Memory::write(total.factor, 0, sums.weight == 0 ? total.empty_fill : 1 / sums.weight);
}

}  // namespace softlight::ops
