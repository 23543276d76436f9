// Where each entry lies, whatever the layout. It includes no standard header, so that device code
// can share it.
#pragma once

#include "core/maths/formula.hpp"

namespace softlight::sparse {

/// Every entry's position along one axis. Entries are numbered through all batches.
struct Coordinate {
  enum class Kind : unsigned char {
    stored,      // data[entry * stride]
    counted,     // entry / stride % size: a batch axis
    compressed,  // the s for which the batch's offsets s and s + 1 enclose the entry
  };

  const void* data = nullptr;
  long long stride = 0;
  long long batch_stride = 0;  // compressed: from one batch's size + 1 offsets to the next's
  long long size = 0;          // a position outside [0, size) is bad
  Kind kind = Kind::stored;
  bool wide = true;  // i64, or else i32

  [[nodiscard]] SOFTLIGHT_INLINE long long read(long long at) const {
    return wide ? static_cast<const long long*>(data)[at] : static_cast<const int*>(data)[at];
  }

  /// Reads nothing out of bounds, whatever the arrays hold. Offsets that do not enclose the entry
  /// give -1.
  [[nodiscard]] SOFTLIGHT_INLINE long long of(long long entry, long long per_batch) const {
    if (kind == Kind::stored) return read(entry * stride);
    if (kind == Kind::counted) return entry / stride % size;
    const long long first = entry / per_batch * batch_stride;
    const long long local = entry % per_batch;
    long long low = 0;
    long long high = size;
    if (size == 0 || read(first) > local || read(first + size * stride) <= local) return -1;
    while (high - low > 1) {
      const long long middle = low + (high - low) / 2;
      (read(first + middle * stride) <= local ? low : high) = middle;
    }
    return low;
  }
};

/// A key for each entry: its coordinates, the most significant first. The product of their sizes
/// may pass 2^63. Entries with equal keys make a segment.
struct Keys {
  static constexpr int capacity = 16;

  Coordinate coordinates[capacity];  // NOLINT(*-avoid-c-arrays)
  long long entries = 0;
  long long per_batch = 0;  // equal to `entries` where there are no batches
  int count = 0;
  /// The keys are declared sorted. They end in a compressed coordinate, after only counted ones
  /// (CSR rows, and segments by offsets), or they are all stored (coalesced COO).
  bool sorted = false;
  /// The keys are one stored coordinate that is often sorted, though not declared so: segment ids.
  bool maybe_sorted = false;
};

}  // namespace softlight::sparse
