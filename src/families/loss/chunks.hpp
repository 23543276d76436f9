// How many rows of logits a projection makes at a time.
#pragma once

#include <cstdint>
#include <optional>

namespace softlight {

struct ProjectionShape {
  std::int64_t rows;
  std::int64_t features;
  std::int64_t classes;
  int element_size;
  /// The weight gets a gradient, and the caller can do without its sum if there is one chunk.
  bool may_spare_sum;
  bool on_gpu;
};

struct Chunks {
  std::int64_t rows;
  std::int64_t classes;  // with the padding that the products need
};

/// With no `bytes`, they take the least memory at full speed.
Chunks plan_chunks(const ProjectionShape& shape, std::optional<std::int64_t> bytes);

}  // namespace softlight
