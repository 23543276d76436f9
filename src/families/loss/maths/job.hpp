// The arguments of a loss's per-row step, on either back end.
#pragma once

#include "core/maths/total.hpp"

namespace softlight::ops {

/// The work on all rows of one call.
struct LossRows {
  /// Forward, the last three are results; backward, the gradients with respect to them.
  enum Array : unsigned char { classes, temperature, sink, row_mask, value, entropy, lse };
  static constexpr int array_count = lse + 1;
  static constexpr int most_axes = 15;
  /// Rows are summed in groups, and then the groups are summed. Once the groups reach their
  /// greatest number, they grow in size instead.
  static constexpr int group_rows = 256;
  static constexpr int most_groups = 1024;

  struct Axis {
    long long size;
    long long stride[array_count];
  };

  Recipe recipe;        // that of the records, but for its formula
  unsigned fields = 0;  // a bit for each Field in a record
  long long record_size = 0;
  LossTotal total;
  Coefficients<double> numbers{};
  double shared_sink = 0;
  LossNumbers<double> loss{};
  Picks picks;
  long long class_count = 0;
  long long rows = 0;

  RowArray arrays[array_count];
  RowArray class_weight;
  RowArray partials;  // the records to read,
  Records records;
  RowArray state;       // and where they go when merged, if elsewhere
  RowArray group_sums;  // LossTerms for each group, if there are several
  RowArray factors;
  RowArray sink_terms;
  RowArray temperature_terms;

  int axis_count = 0;
  Axis axes[most_axes];  // from the fastest

  [[nodiscard]] SOFTLIGHT_INLINE bool has_total() const {
    return total.kind != LossTotal::Kind::none && !recipe.is_backward();
  }

  /// Where a row's values lie in each array.
  SOFTLIGHT_INLINE void locate(long long row, long long (&offsets)[array_count]) const {
    SOFTLIGHT_UNROLL
    for (int array = 0; array < array_count; ++array) offsets[array] = 0;
    for (int axis = 0; axis < axis_count; ++axis) {
      const long long outer = axis + 1 < axis_count ? row / axes[axis].size : 0;
      SOFTLIGHT_UNROLL
      for (int array = 0; array < array_count; ++array) {
        offsets[array] += (row - outer * axes[axis].size) * axes[axis].stride[array];
      }
      row = outer;
    }
  }
};

}  // namespace softlight::ops
