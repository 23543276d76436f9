#include "core/axes.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/dtype.hpp"

namespace softlight {
namespace {

bool continues(const Axis& inner, const Axis& outer) {
  for (int operand = 0; operand < ops::operand_count; ++operand) {
    if (__int128_t{inner.stride[operand]} * inner.size != outer.stride[operand]) return false;
  }
  return true;
}

void turn_around(Axis& axis, Buffers& buffers) {
  advance(buffers, axis, axis.size - 1);
  for (std::int64_t& stride : axis.stride) stride = -stride;
}

}  // namespace

void move_operand(Problem& problem, ops::Operand from, ops::Operand to) {
  problem.buffers[to] = problem.buffers[from];
  for (AxisList* axes : {&problem.row, &problem.batch}) {
    for (Axis& axis : *axes) axis.stride[to] = axis.stride[from];
  }
}

void remove(Problem& problem, ops::Operand operand) {
  problem.buffers[operand] = {};
  for (AxisList* axes : {&problem.row, &problem.batch}) {
    for (Axis& axis : *axes) axis.stride[operand] = 0;
  }
}

void advance(Buffers& buffers, const Axis& axis, std::int64_t count) {
  for (int operand = 0; operand < ops::operand_count; ++operand) {
    Buffer& buffer = buffers[operand];
    const std::int64_t elements = axis.stride[operand] * count;
    if (buffer.data == nullptr) {
      buffer.origin += elements;
    } else {
      buffer.data = static_cast<char*>(buffer.data) + elements * size_of(buffer.dtype);
    }
  }
}

void set_address(Buffer& buffer, void* start) {
  buffer.data = static_cast<char*>(start) + std::exchange(buffer.origin, 0) * size_of(buffer.dtype);
}

void order_axes(AxisList& axes, ops::Operand lead, Buffers& buffers) {
  const auto step = [lead](const Axis& axis) {
    // A broadcast axis says nothing about the layout, so it goes last.
    return axis.stride[lead] == 0 ? INT64_MAX : std::abs(axis.stride[lead]);
  };
  for (Axis* axis = axes.begin(); axis != axes.end(); ++axis) {
    const bool ascends =
        std::any_of(axis->stride.begin(), axis->stride.begin() + ops::main_operand_count,
                    [](std::int64_t stride) { return stride > 0; });
    if (!ascends && axis->stride[lead] < 0) turn_around(*axis, buffers);
    // An insertion sort: it is stable, and unlike std::stable_sort it does not allocate.
    std::rotate(std::ranges::upper_bound(axes.begin(), axis, step(*axis), {}, step), axis,
                axis + 1);
  }
}

std::int64_t merge_axes(AxisList& axes) {
  const Axis* end =
      std::remove_if(axes.begin(), axes.end(), [](const Axis& axis) { return axis.size == 1; });
  axes.truncate(static_cast<int>(end - axes.begin()));
  if (axes.size() == 0) axes.push_back({1, {}});
  std::int64_t positions = axes[0].size;
  int last = 0;
  for (int index = 1; index < axes.size(); ++index) {
    positions *= axes[index].size;
    if (continues(axes[last], axes[index])) {
      axes[last].size *= axes[index].size;
    } else {
      axes[++last] = axes[index];
    }
  }
  axes.truncate(last + 1);
  return positions;
}

}  // namespace softlight
