// The arrays of a call beside its logits, any of which may be None.
#pragma once

#include <vector>

#include "operands.hpp"

namespace softlight::python {

class CallArrays {
 public:
  CallArrays(const Framework& framework, const Array& source)
      : framework_(framework), source_(source) {}

  /// For an array that the Python module has checked, or has just made.
  [[nodiscard]] std::optional<View> checked(nb::handle array, const char* name) const {
    if (array.is_none()) return std::nullopt;
    return operand_view(framework_, source_, array, name);
  }

  /// Of a float type. If it had to be converted, the copy lives as long as this object.
  std::optional<View> input(nb::handle array, const char* name) {
    if (array.is_none()) return std::nullopt;
    const Array found = on_device_of(source_, framework_.input(array, name), name);
    if (!found.owner.is(array)) copies_.push_back(found.owner);
    return found.view;
  }

 private:
  const Framework& framework_;
  const Array& source_;
  std::vector<nb::object> copies_;
};

inline Array row_major(const Framework& framework, const Array& like, const Dims& shape,
                       DType dtype) {
  Dims falling;
  for (int axis = shape.size(); axis > 0; --axis) falling.push_back(axis);
  return framework.allocate(like, shape, falling, dtype);
}

}  // namespace softlight::python
