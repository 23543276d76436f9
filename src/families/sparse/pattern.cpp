#include "families/sparse/pattern.hpp"

#include <algorithm>
#include <limits>
#include <string>

#include "core/overlap.hpp"

namespace softlight::sparse {
namespace {

using Kind = Coordinate::Kind;

Coordinate read_from(const CheckedView& view, Kind kind, std::int64_t stride, std::int64_t size) {
  return {.data = view.data,
          .stride = stride,
          .size = size,
          .kind = kind,
          .wide = view.dtype == DType::i64};
}

void require_shape(const CheckedView& view, bool fits, const std::string& wanted) {
  if (!fits) refuse(view.name, "has shape " + to_string(view.shape) + "; it must be " + wanted);
}

}  // namespace

std::int64_t joint_stride(const CheckedView& view, int first, int end) {
  std::int64_t stride = 0;
  std::int64_t inner = 1;
  for (int axis = end - 1; axis >= first && !view.empty; --axis) {
    if (view.shape[axis] == 1) continue;
    if (inner == 1) stride = view.strides[axis];
    if (__int128_t{stride} * inner != view.strides[axis]) {
      const Dims strides(std::span(view.strides.data(), view.shape.size()));
      refuse(view.name, "has shape " + to_string(view.shape) + " and strides " +
                            to_string(strides) + "; axes " + std::to_string(first) + " to " +
                            std::to_string(end - 1) +
                            " must be evenly strided, as if they were one");
    }
    inner *= view.shape[axis];
  }
  return stride;
}

int resolve_axis(std::int64_t dim, int rank) {
  resolve_axes(dim, rank);
  return static_cast<int>(dim < 0 ? dim + std::max(rank, 1) : dim);
}

CheckedPattern::CheckedPattern(const char* name, const Pattern& pattern,
                               std::int64_t segment_entries)
    : name_(name), pattern_(pattern) {
  if (std::ranges::any_of(shape(), [](std::int64_t size) { return size < 0; })) {
    refuse(name, "has shape " + to_string(shape()) + "; sizes must be 0 or more");
  }
  arrays_.reserve(pattern.indices.size() + 1);  // `keep` hands out references
  if (pattern.layout == Layout::coo) {
    read_coo();
  } else if (pattern.layout == Layout::csr || pattern.layout == Layout::csc) {
    read_compressed();
  } else if (pattern.layout == Layout::segment_offsets) {
    read_segment_offsets(segment_entries);
  } else if (pattern.layout == Layout::segment_ids) {
    read_segment_ids();
  } else {
    refuse(name, "has layout " + std::to_string(static_cast<int>(pattern.layout)) +
                     "; coo, csr, csc, segment_offsets and segment_ids are allowed");
  }
  keys_.entries = check_shape("indices", entry_shape_);
  keys_.per_batch = entry_shape_[entry_shape_.size() - 1];
}

void CheckedPattern::require_arrays(const char* layout, bool offsets, std::size_t indices) const {
  if (pattern_.offsets.has_value() == offsets && pattern_.indices.size() == indices) return;
  const auto listing = [](bool with_offsets, std::size_t arrays) {
    return (with_offsets ? "offsets and " : "no offsets and ") + std::to_string(arrays) +
           (arrays == 1 ? " array of indices" : " arrays of indices");
  };
  refuse(name_, "has " + listing(pattern_.offsets.has_value(), pattern_.indices.size()) + "; " +
                    layout + " needs " + listing(offsets, indices));
}

const CheckedView& CheckedPattern::keep(const char* name, const ConstView& view) {
  return arrays_.emplace_back(name, view, integer_types);
}

void CheckedPattern::read_coo() {
  require_arrays("coo", false, std::max<std::size_t>(pattern_.indices.size(), 1));
  for (const ConstView& indices : pattern_.indices) keep("indices", indices);
  const CheckedView& first = arrays_[0];
  const bool stacked = arrays_.size() == 1 && first.shape.size() == 2;
  for (const CheckedView& view : arrays_) {
    require_shape(view, stacked || (view.shape.size() == 1 && view.shape == first.shape),
                  "(sparse axes, entries), or the same (entries,) for each sparse axis");
  }
  const std::int64_t axes = stacked ? first.shape[0] : std::ssize(arrays_);
  if (axes > shape().size()) {
    refuse("indices", "has " + std::to_string(axes) + " sparse axes; the shape " +
                          to_string(shape()) + " allows at most " + std::to_string(shape().size()));
  }
  indexed_axes_ = static_cast<int>(axes);
  entry_shape_ = {first.shape[stacked ? 1 : 0]};
  for (int axis = 0; axis < indexed_axes_; ++axis) {
    const CheckedView& view = arrays_[stacked ? 0 : axis];
    Coordinate stored = read_from(view, Kind::stored, view.strides[stacked ? 1 : 0], shape()[axis]);
    if (stacked) {
      stored.data =
          static_cast<const char*>(view.data) + axis * view.strides[0] * size_of(view.dtype);
    }
    push(stored);
  }
  keys_.sorted = pattern_.coalesced && axes > 0;
  if (axes == 0) push({.stride = 1, .size = 1, .kind = Kind::counted});
}

void CheckedPattern::read_compressed() {
  const bool by_rows = pattern_.layout == Layout::csr;
  require_arrays(by_rows ? "csr" : "csc", true, 1);
  const CheckedView& offsets = keep("offsets", *pattern_.offsets);
  const CheckedView& indices = keep("indices", pattern_.indices[0]);
  const int batch = offsets.shape.size() - 1;
  indexed_axes_ = batch + 2;
  require_shape(offsets, batch >= 0 && indexed_axes_ <= shape().size(),
                "of the batch axes and one more, which leaves two sparse axes in the shape " +
                    to_string(shape()));
  const Dims batch_shape = slice(shape(), 0, batch);
  const std::int64_t lines = shape()[by_rows ? batch : batch + 1];
  require_shape(offsets,
                slice(offsets.shape, 0, batch) == batch_shape && offsets.shape[batch] - 1 == lines,
                "the batch shape " + to_string(batch_shape) + ", then one more than the " +
                    std::to_string(lines) + (by_rows ? " rows" : " columns"));
  require_shape(indices,
                indices.shape.size() == batch + 1 && slice(indices.shape, 0, batch) == batch_shape,
                "the batch shape " + to_string(batch_shape) + ", then the entries of a batch");
  entry_shape_ = indices.shape;

  for (int axis = 0; axis < batch; ++axis) {
    push({.stride = check_shape("indices", slice(entry_shape_, axis + 1, batch + 1)),
          .size = batch_shape[axis],
          .kind = Kind::counted});
  }
  Coordinate compressed = read_from(offsets, Kind::compressed, offsets.strides[batch], lines);
  compressed.batch_stride = joint_stride(offsets, 0, batch);
  const Coordinate stored = read_from(indices, Kind::stored, joint_stride(indices, 0, batch + 1),
                                      shape()[by_rows ? batch + 1 : batch]);
  push(by_rows ? compressed : stored);
  push(by_rows ? stored : compressed);
}

void CheckedPattern::read_segment_offsets(std::int64_t entries) {
  require_arrays("segment_offsets", true, 0);
  const CheckedView& offsets = keep("offsets", *pattern_.offsets);
  require_shape(offsets, offsets.shape.size() == 1 && !offsets.empty, "(segments + 1,)");
  entry_shape_ = {entries};
  push(read_from(offsets, Kind::compressed, offsets.strides[0], offsets.shape[0] - 1));
  keys_.sorted = true;
}

void CheckedPattern::read_segment_ids() {
  require_arrays("segment_ids", false, 1);
  const CheckedView& ids = keep("index", pattern_.indices[0]);
  require_shape(ids, ids.shape.size() == 1, "(entries,)");
  const std::int64_t segments = pattern_.segments.value_or(
      ids.dtype == DType::i64 ? std::numeric_limits<std::int64_t>::max() : std::int64_t{1} << 31);
  if (segments < 0) {
    refuse("num_segments", "is " + std::to_string(segments) + "; it must be 0 or more");
  }
  entry_shape_ = ids.shape;
  push(read_from(ids, Kind::stored, ids.strides[0], segments));
  keys_.maybe_sorted = true;
}

const char* CheckedPattern::contents_name() const {
  return is_segments(pattern_.layout) ? arrays_[0].name : name_;
}

Dims CheckedPattern::dense_shape() const { return slice(shape(), indexed_axes_, shape().size()); }

int CheckedPattern::resolve(std::int64_t dim) const { return resolve_axis(dim, shape().size()); }

Keys CheckedPattern::segments_along(int axis) const {
  if (is_segments(pattern_.layout)) return keys_;
  Keys keys = keys_;
  if (axis >= indexed_axes_) {
    keys.count = 0;
    return keys;
  }
  std::copy(keys_.coordinates + axis + 1, keys_.coordinates + keys_.count, keys.coordinates + axis);
  --keys.count;
  keys.sorted = pattern_.layout == Layout::coo ? pattern_.coalesced && axis == keys.count
                                               : keys_.coordinates[axis].kind == Kind::stored;
  return keys;
}

void CheckedPattern::check_values(const CheckedView& values) const {
  Dims wanted = entry_shape_;
  for (const std::int64_t size : dense_shape()) wanted.push_back(size);
  if (values.shape == wanted) return;
  refuse(values.name, "has shape " + to_string(values.shape) + "; the entries and dense axes of " +
                          name_ + " need " + to_string(wanted));
}

void CheckedPattern::check_apart(const CheckedView& output) const {
  for (const CheckedView& array : arrays_) check_no_overlap(output, array, false);
}

Groups groups_in(const ConstView& bytes, std::int64_t dim) {
  if (bytes.dtype != DType::u8 || bytes.strides != Dims{1}) {
    refuse("the prepared pattern", "is not one run of bytes; it must be as it was made");
  }
  return {bytes.data, static_cast<std::size_t>(bytes.shape[0]), dim};
}

}  // namespace softlight::sparse
