#include "families/sparse/cpu/tiles.hpp"

#include <cstring>

#include "core/dtype.hpp"

namespace softlight::sparse {
namespace {

/// Copies elements of `size` bytes between the listed entries of `array` and the lines of a tile.
template <int size, bool loads>
void pick(cpu::Region array, const std::int64_t* order, char* tile) {
  char* const data = static_cast<char*>(array.data);
  const auto copy = [](char* element, char* slot) {
    std::memcpy(loads ? slot : element, loads ? element : slot, size);
  };
  if (array.lines == 1) {
    for (std::int64_t at = 0; at < array.length; ++at) {
      copy(data + order[at] * array.stride * size, tile + at * size);
    }
    return;
  }
  // The inner loop is too long for the processor to reach the next entries early, so prefetch them.
  constexpr int ahead = 16;
  for (std::int64_t at = 0; at < array.length; ++at) {
    __builtin_prefetch(data + order[std::min(at + ahead, array.length - 1)] * array.stride * size);
    char* const entry = data + order[at] * array.stride * size;
    for (std::int64_t line = 0; line < array.lines; ++line) {
      copy(entry + line * array.line_stride * size, tile + (line * line_pitch + at) * size);
    }
  }
}

template <bool loads>
void pick(DType dtype, const cpu::Region& array, EntryList entries, void* tile) {
  const int size = size_of(dtype);
  (size == 2 ? pick<2, loads>
   : size == 4
       ? pick<4, loads>
       : pick<8, loads>)(array, entries.order + entries.span.begin, static_cast<char*>(tile));
}

}  // namespace

LaneBlock LaneBlocks::operator[](std::int64_t index) const {
  const std::int64_t start = index % per_axis_ * most_lanes;
  std::int64_t outer = index / per_axis_;
  LaneBlock block{outer * lanes_[0].size + start,
                  static_cast<int>(std::min<std::int64_t>(most_lanes, lanes_[0].size - start)),
                  {}};
  for (int axis = 0; axis < lanes_.size(); ++axis) {
    const std::int64_t position = axis == 0 ? start : outer % lanes_[axis].size;
    if (axis > 0) outer /= lanes_[axis].size;
    for (int operand = 0; operand < ops::main_operand_count; ++operand) {
      block.offset[operand] += position * lanes_[axis].stride[operand];
    }
  }
  return block;
}

// The tiles start as zeros, since idle lanes of a vector compute on what they hold.
Tiles::Tiles(const Executor& executor, const Values& values, DType real)
    : kernels_(real == DType::f64 ? *executor.set.f64 : *executor.set.f32),
      values_(values),
      real_(real),
      width_(LaneBlocks(values).widest()),
      memory_(std::make_unique<char[]>(std::size_t{line_pitch} * size_of(real) *
                                       (spare_lines + ops::main_operand_count * width_))) {}

Line Tiles::lines(int lane) const {
  const auto own = reinterpret_cast<std::uintptr_t>(line(ops::source, lane));
  return {
      line(ops::source, lane), line(ops::grad, lane), line_at(0), line(ops::out, lane), line_at(1),
      {own, own, own}};
}

Line Tiles::lines(int lane, const LaneBlock& block, EntryList entries) const {
  Line line = lines(lane);
  for (const ops::Operand operand : {ops::source, ops::grad, ops::out}) {
    const Buffer& buffer = values_.buffers[operand];
    if (!buffer.present || entries.order != nullptr) continue;
    const cpu::Region array = region(operand, block, entries);
    if (array.stride != block.count) continue;
    line.ahead[operand] = reinterpret_cast<std::uintptr_t>(array.data) +
                          (block.count + lane) * array.length * size_of(buffer.dtype);
  }
  return line;
}

char* Tiles::staging() {
  if (!staging_) {
    staging_ = std::make_unique_for_overwrite<char[]>(sizeof(float) * line_pitch * width_);
  }
  return staging_.get();
}

cpu::Region Tiles::region(ops::Operand operand, const LaneBlock& block, EntryList entries) const {
  const Buffer& buffer = values_.buffers[operand];
  const std::int64_t stride = values_.entry_stride[operand];
  const std::int64_t first =
      block.offset[operand] + (entries.order != nullptr ? 0 : entries.span.begin * stride);
  return {static_cast<char*>(buffer.data) + first * size_of(buffer.dtype), block.count,
          values_.lanes[0].stride[operand], entries.span.count, stride};
}

void Tiles::load(ops::Operand operand, const LaneBlock& block, EntryList entries) {
  const DType dtype = values_.buffers[operand].dtype;
  cpu::Region array = region(operand, block, entries);
  if (entries.order != nullptr) {
    if (dtype == real_) return pick<true>(dtype, array, entries, line(operand, 0));
    pick<true>(dtype, array, entries, staging());
    array = {staging(), array.lines, line_pitch, array.length, 1};
  }
  kernels_.for_dtype(dtype).load(array, {line(operand, 0), line_pitch});
}

void Tiles::store(const LaneBlock& block, EntryList entries, int from, ops::Operand tile) {
  const DType dtype = values_.buffers[ops::out].dtype;
  const cpu::Region array = region(ops::out, block, entries);
  const cpu::Block results{static_cast<char*>(line(tile, 0)) + from * size_of(real_), line_pitch};
  if (entries.order == nullptr) return kernels_.for_dtype(dtype).store(results, array);
  if (dtype == real_) return pick<false>(dtype, array, entries, results.data);
  kernels_.for_dtype(dtype).store(results, {staging(), array.lines, line_pitch, array.length, 1});
  pick<false>(dtype, array, entries, staging());
}

}  // namespace softlight::sparse
