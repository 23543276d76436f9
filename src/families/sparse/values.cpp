#include "families/sparse/values.hpp"

#include <algorithm>

#include "core/axes.hpp"
#include "families/sparse/pattern.hpp"

namespace softlight::sparse {
namespace {

Axis axis_of(const PlacedArrays& arrays, std::int64_t size, int lane_axis) {
  Axis axis{size, {}};
  for (int operand = 0; operand < ops::main_operand_count && size > 1; ++operand) {
    const Placed& array = arrays[operand];
    axis.stride[operand] = lane_axis < 0 ? array.entry_stride : array.lane_strides[lane_axis];
  }
  return axis;
}

Buffers buffers_of(const PlacedArrays& arrays) {
  Buffers buffers{};
  std::ranges::transform(arrays, buffers.begin(), &Placed::buffer);
  return buffers;
}

}  // namespace

Placed place(const CheckedView& view, int first, int end) {
  Placed placed{{.data = const_cast<void*>(view.data), .dtype = view.dtype, .present = true},
                joint_stride(view, first, end)};
  const auto lanes = std::copy_n(view.strides.begin(), first, placed.lane_strides.begin());
  std::copy(view.strides.begin() + end, view.strides.end(), lanes);
  return placed;
}

Placed place_packed(void* data, DType dtype, const Dims& lanes) {
  Placed placed{{.data = data, .dtype = dtype, .present = true}, 1};
  for (int axis = lanes.size() - 1; axis >= 0; --axis) {
    placed.lane_strides[axis] = placed.entry_stride;
    placed.entry_stride *= lanes[axis];
  }
  return placed;
}

Values join(const PlacedArrays& arrays, const Dims& lanes) {
  Values values;
  for (int axis = lanes.size() - 1; axis >= 0; --axis) {
    values.lanes.push_back(axis_of(arrays, lanes[axis], axis));
  }
  Buffers buffers = buffers_of(arrays);
  order_axes(values.lanes, ops::out, buffers);
  values.lane_count = merge_axes(values.lanes);
  std::copy_n(buffers.begin(), ops::main_operand_count, values.buffers.begin());
  std::ranges::transform(arrays, values.entry_stride.begin(), &Placed::entry_stride);
  return values;
}

Problem dense_problem(Problem numbers, const PlacedArrays& arrays, std::int64_t entries,
                      const Dims& lanes, int lane_axis) {
  numbers.buffers = buffers_of(arrays);
  numbers.row.truncate(0);
  numbers.batch.truncate(0);
  for (int axis = lanes.size() - 1; axis >= -1; --axis) {
    (axis == lane_axis ? numbers.row : numbers.batch)
        .push_back(axis_of(arrays, axis < 0 ? entries : lanes[axis], axis));
  }
  simplify(numbers);
  return numbers;
}

}  // namespace softlight::sparse
