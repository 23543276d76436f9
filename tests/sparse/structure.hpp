// A pattern, described by where each entry lies.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "softlight/sparse.hpp"
#include "support/random.hpp"

namespace softlight::test {

using Storage = softlight::Layout;

struct Structure {
  Storage storage = Storage::coo;
  /// A tensor's batch and sparse axes, or the number of segments.
  Shape sizes = {};
  /// For each of those, every entry's position, in the order of storage.
  std::vector<Shape> positions = {};
  std::int64_t entries = 0;
  DType index_type = DType::i64;
  bool coalesced = true;
  /// COO: one array for all axes. Ids: the number of segments is given.
  bool stacked = true;
  bool says_segments = true;
  /// From one index or offset to the next.
  std::int64_t step = 1;
  /// In place of those that the positions give.
  Values offsets = {};

  [[nodiscard]] bool is_tensor() const { return storage <= Storage::csc; }
  [[nodiscard]] bool is_compressed() const {
    return storage == Storage::csr || storage == Storage::csc;
  }
  /// The leading axes of a tensor's values.
  [[nodiscard]] Shape entry_shape() const;
  [[nodiscard]] Shape key(std::int64_t entry) const;
  [[nodiscard]] Values true_offsets() const;
  [[nodiscard]] std::string text() const;
};

/// These keys, in this order.
Structure coo_of(const Shape& sizes, const std::vector<Shape>& keys, bool coalesced = true);

/// Segments of these lengths, one after another. Ids fall, so that they do not pass for sorted.
Structure segments_of(Storage storage, const Shape& lengths);

/// At most `entries` (a batch), crowded at the low positions of each axis. If it is not `coalesced`
/// it has duplicates. Ids, and the entries within a compressed line, come in any order.
Structure random_structure(Random& random, Storage storage, const Shape& sizes,
                           std::int64_t entries, bool coalesced = true);

}  // namespace softlight::test
