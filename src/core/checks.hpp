// Argument checks. Each message names the argument, what was given and what is allowed.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>

#include "core/dtype.hpp"
#include "softlight/softlight.hpp"

namespace softlight {

using AxisSet = std::bitset<max_rank>;
using Strides = std::array<std::int64_t, max_rank>;

/// A view whose type, shape, strides and pointer have been checked. It refers to the view's shape.
struct CheckedView {
  template <class Void>
  CheckedView(const char* name, const BasicView<Void>& view, const TypeRange& types = float_types)
      : CheckedView(name, view.data, view.dtype, view.shape, view.strides, types) {}
  CheckedView(const char* name, const void* data, DType dtype, const Dims& shape,
              const Dims& given_strides, const TypeRange& types);

  const char* name;
  const void* data;
  DType dtype;
  const Dims& shape;
  Strides strides;  // 0 along axes of size 1
  bool empty = false;
  /// The bytes that the view spans, as offsets from `data`: [first_byte, end_byte).
  __int128_t first_byte = 0;
  __int128_t end_byte = 0;
};

[[noreturn]] void refuse(const char* name, const std::string& complaint);

void check_context(const Context& context);

/// Returns the number of elements.
std::int64_t check_shape(const char* name, const Dims& shape);

std::string to_string(const Dims& dims);
std::string to_string(double number);

/// The axes of an array of `rank` axes that `dim` names. A 0-d array takes 0 or -1 and has none.
AxisSet resolve_axes(const Axes& dim, int rank);

/// Resolves `dim` to the one class axis of the array `name`, which has this shape.
int class_axis(const char* name, const Dims& shape, const Axes& dim);

void check_reduction(Reduction reduction);

/// `shape` without `axes`, or with them of size 1.
Dims reduced(const Dims& shape, AxisSet axes, bool keepdim);

/// The strides of a contiguous array, as PyTorch has them: an axis of no elements counts as 1.
Dims row_major_strides(const Dims& shape);
/// The stride of an axis of size 1 does not count, and an array of no elements is contiguous.
bool is_contiguous(const Dims& shape, const Dims& strides);

[[noreturn]] void refuse_device(const std::string& name, const std::string& device,
                                const std::string& wanted);
std::string to_string(Device device);

void check_same_shape(const CheckedView& view, const CheckedView& like);

/// Strides along each axis of `like`, for an array that broadcasts to it from the last axis.
Strides broadcast_strides(const CheckedView& view, const CheckedView& like);

/// Strides of a per-row array along each axis of `like`.
Strides per_row_strides(const CheckedView& view, const CheckedView& like, AxisSet row_axes,
                        bool may_broadcast);

}  // namespace softlight
