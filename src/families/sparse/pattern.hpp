// Checks the shapes and types of a pattern, and turns it into keys.
#pragma once

#include <vector>

#include "core/checks.hpp"
#include "families/sparse/maths/keys.hpp"
#include "softlight/sparse.hpp"

namespace softlight::sparse {

/// The stride of axes [first, end) taken as one. Throws if they are not evenly strided.
std::int64_t joint_stride(const CheckedView& view, int first, int end);

/// Keeps a reference to the Pattern, which must outlive it.
class CheckedPattern {
 public:
  /// Offsets of segments do not say how many entries there are, so that comes from the values.
  CheckedPattern(const char* name, const Pattern& pattern, std::int64_t segment_entries = 0);

  [[nodiscard]] const char* name() const { return name_; }
  /// The name to use in errors about bad contents. For segments it is their one array's, since some
  /// callers pass only that.
  [[nodiscard]] const char* contents_name() const;
  [[nodiscard]] const Dims& shape() const { return pattern_.shape; }
  /// The axes that coordinates are kept for: batch axes and sparse ones.
  [[nodiscard]] int indexed_axes() const { return indexed_axes_; }
  /// The leading axes of a tensor's values: (batch..., entries).
  [[nodiscard]] const Dims& entry_shape() const { return entry_shape_; }
  [[nodiscard]] Dims dense_shape() const;

  /// One coordinate for each indexed axis, or a constant one if there are none.
  [[nodiscard]] const Keys& keys() const { return keys_; }
  /// Whether the keys are declared strictly increasing.
  [[nodiscard]] bool rises() const { return pattern_.layout == Layout::coo && pattern_.coalesced; }

  /// Resolves `dim` to an axis of the tensor's whole shape.
  [[nodiscard]] int resolve(std::int64_t dim) const;
  /// The keys that make segments along a tensor's axis, or those of the given segments. There are
  /// no coordinates if the dense kernels can do the work.
  [[nodiscard]] Keys segments_along(int axis) const;

  void check_values(const CheckedView& values) const;
  /// `output` must share no memory with the pattern's arrays.
  void check_apart(const CheckedView& output) const;

 private:
  void read_coo();
  void read_compressed();
  void read_segment_offsets(std::int64_t entries);
  void read_segment_ids();
  void require_arrays(const char* layout, bool offsets, std::size_t indices) const;
  const CheckedView& keep(const char* name, const ConstView& view);
  void push(const Coordinate& coordinate) { keys_.coordinates[keys_.count++] = coordinate; }

  const char* name_;
  const Pattern& pattern_;
  std::vector<CheckedView> arrays_;
  Keys keys_;
  Dims entry_shape_;
  int indexed_axes_ = 0;
};

constexpr bool is_segments(Layout layout) {
  return layout == Layout::segment_offsets || layout == Layout::segment_ids;
}

/// Entries [first, end) of `dims`.
inline Dims slice(const Dims& dims, int first, int end) {
  return {std::span(dims.begin() + first, dims.begin() + end)};
}

/// The one axis that `dim` names among `rank`; 0 for a 0-d array.
int resolve_axis(std::int64_t dim, int rank);

/// The groups that a front end keeps as an array of bytes.
Groups groups_in(const ConstView& bytes, std::int64_t dim);

}  // namespace softlight::sparse
