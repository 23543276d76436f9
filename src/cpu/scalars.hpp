// Scalar maths and memory access, for code that works on one number at a time.
#pragma once

#include <array>
#include <cmath>
#include <limits>

#include "core/dtype.hpp"
#include "core/maths/total.hpp"
#include "cpu/kernels.hpp"
#include "cpu/settings.hpp"

namespace softlight::cpu {

template <class Number>
struct ScalarMathOf {
  using Real = Number;
  static constexpr double largest = std::numeric_limits<Real>::max();

  static Real constant(double value) { return static_cast<Real>(value); }
  static Real infinity() { return std::numeric_limits<Real>::infinity(); }
  static Real nan() { return std::numeric_limits<Real>::quiet_NaN(); }
  static Real max(Real left, Real right) { return left < right ? right : left; }
  static Real exp(Real value, Real rate) { return std::exp(value * rate); }
  static Real log1p(Real value) { return std::log1p(value); }
  static Real reciprocal(Real value) { return 1 / value; }
};

using ScalarMath = ScalarMathOf<double>;

struct HostMemory {
  using RowArray = ops::RowArray;
  using Stored = ops::Stored;

  template <class Element>
  static Element& at(const RowArray& array, long long offset) {
    return reinterpret_cast<Element*>(array.data)[offset];
  }

  static long long read_integer(const RowArray& array, long long offset) {
    if (array.type == Stored::boolean) return at<std::uint8_t>(array, offset);
    return array.type == Stored::i32 ? at<std::int32_t>(array, offset)
                                     : at<std::int64_t>(array, offset);
  }

  static void write_integer(const RowArray& array, long long offset, long long value) {
    if (array.type == Stored::i32) {
      at<std::int32_t>(array, offset) = static_cast<std::int32_t>(value);
    } else {
      at<std::int64_t>(array, offset) = value;
    }
  }

  static double read(const RowArray& array, long long offset) {
    if (array.type == Stored::f64) return at<double>(array, offset);
    if (array.type == Stored::f32) return at<float>(array, offset);
    Vector vector{};
    mover(array).load(region(array, offset), {vector.data(), vector.size()});
    return vector[0];
  }

  static void write(const RowArray& array, long long offset, double value) {
    if (array.type == Stored::f64) {
      at<double>(array, offset) = value;
    } else if (array.type == Stored::f32) {
      at<float>(array, offset) = static_cast<float>(value);
    } else {
      Vector vector{value};
      mover(array).store({vector.data(), vector.size()}, region(array, offset));
    }
  }

  static Region region(const RowArray& array, long long offset, std::int64_t length = 1,
                       std::int64_t stride = 1) {
    return {array.data + offset * size_of(static_cast<DType>(array.type)), 1, 0, length, stride};
  }

  static Mover mover(const RowArray& array) {
    return chosen_instruction_set().f64->for_dtype(static_cast<DType>(array.type));
  }

 private:
  // The 16-bit types go through the kernels' conversions, which touch a whole vector.
  using Vector = std::array<double, cache_line_bytes / sizeof(double)>;
};

}  // namespace softlight::cpu
