#include "support/rows.hpp"

#include "support/dropout.hpp"

namespace softlight::test {
namespace {

Values taken(const HostArray& array, const std::vector<std::int64_t>& places) {
  const Values stored = array.values();
  Values values;
  values.reserve(places.size());
  for (const std::int64_t place : places) values.push_back(stored[place]);
  return values;
}

bool in_band(const DenseCall& call, std::int64_t place) {
  const Options& options = call.options;
  if (!options.causal && !options.window) return true;
  const std::int64_t keys = call.shape.back();
  const std::int64_t queries = call.shape.at(call.shape.size() - 2);
  const __int128_t key = place % keys;
  const __int128_t centre =
      __int128_t{place / keys % queries} + options.diagonal.value_or(keys - queries);
  if (options.causal && key > centre) return false;
  return !options.window ||
         (centre - options.window->left <= key && key <= centre + options.window->right);
}

}  // namespace

Rows::Rows(const DenseCall& call)
    : shape_(call.shape),
      batch_(per_row_shape(call.shape, call.options.dim, true)),
      in_row_(row_axes_of(call.shape, call.options.dim)) {
  Shape row = shape_;
  for (std::size_t axis = 0; axis < row.size(); ++axis) row[axis] = in_row_[axis] ? row[axis] : 1;
  starts_ = offsets_of(batch_, row_major(shape_).strides);
  steps_ = offsets_of(row, row_major(shape_).strides);
}

Values Rows::gather(const Values& all, std::size_t row) const {
  Values values(all.empty() ? 0 : width());
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] = all[place(row, index)];
  return values;
}

std::vector<std::int64_t> Rows::row_places(const Shape& shape) const {
  const Shape own_strides = row_major(shape).strides;
  Shape strides(batch_.size());
  for (std::size_t axis = 0, own = 0; own < shape.size(); ++axis) {
    if (in_row_[axis] && shape.size() != batch_.size()) continue;
    strides[axis] = shape[own] == 1 ? 0 : own_strides[own];
    ++own;
  }
  return offsets_of(batch_, strides);
}

std::vector<std::int64_t> Rows::element_places(const Shape& shape) const {
  Shape strides = row_major(shape).strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), shape_.size() - shape.size(), 0);
  return offsets_of(shape_, strides);
}

Values Rows::per_row(const HostArrays& arrays, Role role, double otherwise) const {
  Values values(count(), otherwise);
  if (arrays.contains(role)) values = taken(arrays.at(role), row_places(arrays.at(role).shape()));
  return values;
}

Values Rows::per_element(const HostArrays& arrays, Role role) const {
  if (!arrays.contains(role)) return {};
  return taken(arrays.at(role), element_places(arrays.at(role).shape()));
}

Values included_by(const DenseCall& call, const HostArrays& arrays) {
  if (!call.has(Role::mask) && !call.has_range()) return {};
  const Rows rows(call);
  Values included = rows.per_element(arrays, Role::mask);
  included.resize(count_of(call.shape), 1);
  const Values lengths = rows.per_row(arrays, Role::lengths, inf);
  for (std::size_t row = 0; row < rows.count(); ++row) {
    for (std::size_t index = 0; index < rows.width(); ++index) {
      const auto place = static_cast<std::int64_t>(rows.place(row, index));
      if (static_cast<double>(index) >= lengths[row] || !in_band(call, place)) included[place] = 0;
    }
  }
  return included;
}

Values kept_by(const DenseCall& call, const HostArrays& arrays) {
  const double dropout = call.options.dropout;
  const std::int64_t count = count_of(call.shape);
  if (dropout == 0) return {};
  if (dropout == 1) return Values(count);
  if (call.has(Role::byte_mask)) return Rows(call).per_element(arrays, Role::byte_mask);
  if (call.has(Role::bit_mask)) return unpacked(arrays.at(Role::bit_mask).values(), count);
  return drawn_mask(call.philox, dropout, count);
}

}  // namespace softlight::test
