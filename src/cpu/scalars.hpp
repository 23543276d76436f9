// Maths and memory for work on one number at a time, in f64.
#pragma once

#include <array>
#include <cmath>
#include <limits>

#include "core/dtype.hpp"
#include "core/maths/total.hpp"
#include "cpu/kernels.hpp"
#include "cpu/settings.hpp"

namespace softlight::cpu {

struct ScalarMath {
  using Real = double;
  static constexpr double largest = std::numeric_limits<double>::max();

  static double constant(double value) { return value; }
  static double infinity() { return std::numeric_limits<double>::infinity(); }
  static double nan() { return std::numeric_limits<double>::quiet_NaN(); }
  static double max(double left, double right) { return left < right ? right : left; }
  static double exp(double value, double rate) { return std::exp(value * rate); }
  static double log1p(double value) { return std::log1p(value); }
  static double reciprocal(double value) { return 1 / value; }
};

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
