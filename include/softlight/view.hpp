// Strided views over memory that the caller owns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>

#include "softlight/error.hpp"

namespace softlight {

inline constexpr int max_rank = 16;

/// A `boolean` is one byte, and any value but 0 is true.
enum class DType : std::uint8_t { f16, bf16, f32, f64, boolean, u8, i32, i64 };

/// A shape, strides or a list of axes: up to `max_rank` integers, held in place.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  Dims(std::span<const std::int64_t> values) {
    if (values.size() > max_rank) refuse(values.size());
    for (const std::int64_t value : values) values_[size_++] = value;
  }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) refuse(max_rank + 1);
    values_[size_++] = value;
  }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](int index) const { return values_[index]; }
  bool operator==(const Dims&) const = default;

 private:
  [[noreturn]] static void refuse(std::size_t count) {
    throw Error(ErrorKind::value, "got " + std::to_string(count) + " axes; at most " +
                                      std::to_string(max_rank) + " are allowed");
  }

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// `data` points at element (0, ..., 0) and is aligned to the element's size. Strides count
/// elements and may be negative or, for an input, zero. No strides means row-major.
template <class Void>
struct BasicView {
  template <class Element>
  using Pointer = std::conditional_t<std::is_const_v<Void>, const Element, Element>*;

  BasicView(Void* data, DType dtype, const Dims& shape, const Dims& strides = {})
      : data(data), dtype(dtype), shape(shape), strides(strides) {}
  BasicView(Pointer<float> data, const Dims& shape, const Dims& strides = {})
      : BasicView(data, DType::f32, shape, strides) {}
  BasicView(Pointer<double> data, const Dims& shape, const Dims& strides = {})
      : BasicView(data, DType::f64, shape, strides) {}
  BasicView(Pointer<bool> data, const Dims& shape, const Dims& strides = {})
      : BasicView(data, DType::boolean, shape, strides) {}
  BasicView(Pointer<std::uint8_t> data, const Dims& shape, const Dims& strides = {})
      : BasicView(data, DType::u8, shape, strides) {}
  BasicView(Pointer<std::int32_t> data, const Dims& shape, const Dims& strides = {})
      : BasicView(data, DType::i32, shape, strides) {}
  BasicView(Pointer<std::int64_t> data, const Dims& shape, const Dims& strides = {})
      : BasicView(data, DType::i64, shape, strides) {}
  template <class Other>
    requires(std::is_const_v<Void> && !std::is_const_v<Other>)
  BasicView(const BasicView<Other>& view)
      : BasicView(view.data, view.dtype, view.shape, view.strides) {}

  Void* data;
  DType dtype;
  Dims shape;
  Dims strides;
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

}  // namespace softlight
