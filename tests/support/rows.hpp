// How the elements of a call make up rows, and which of them its options include and keep.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/call.hpp"

namespace softlight::test {

/// A place is an element's number in row-major order.
class Rows {
 public:
  explicit Rows(const DenseCall& call);

  [[nodiscard]] std::size_t count() const { return starts_.size(); }
  [[nodiscard]] std::size_t width() const { return steps_.size(); }
  [[nodiscard]] std::size_t place(std::size_t row, std::size_t index) const {
    return starts_[row] + steps_[index];
  }
  /// Nothing, if `all` is empty.
  [[nodiscard]] Values gather(const Values& all, std::size_t row) const;

  /// For each row, its place in a per-row array of any allowed shape.
  [[nodiscard]] std::vector<std::int64_t> row_places(const Shape& shape) const;
  /// For each element of x, its place in an array that broadcasts to x.
  [[nodiscard]] std::vector<std::int64_t> element_places(const Shape& shape) const;

  /// One value for each row; `otherwise` if the call lacks the array.
  [[nodiscard]] Values per_row(const HostArrays& arrays, Role role, double otherwise) const;
  /// One value for each element; nothing if the call lacks the array.
  [[nodiscard]] Values per_element(const HostArrays& arrays, Role role) const;

 private:
  Shape shape_;
  Shape batch_;
  std::vector<bool> in_row_;
  std::vector<std::int64_t> starts_;
  std::vector<std::int64_t> steps_;
};

/// For each element, 0 if it is excluded; nothing if the call has no option that excludes.
Values included_by(const DenseCall& call, const HostArrays& arrays);

/// For each element, 0 if it is dropped; nothing if the call has no dropout.
Values kept_by(const DenseCall& call, const HostArrays& arrays);

}  // namespace softlight::test
