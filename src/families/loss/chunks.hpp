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
  /// The weight gets a gradient, and with a single chunk the caller needs no buffer to sum it in.
  bool may_spare_sum;
  bool on_gpu;
};

struct Chunks {
  std::int64_t rows;
  std::int64_t classes;  // with the padding that the products need
};

/// Without a limit of `bytes`, the chunks take the least memory that keeps full speed.
Chunks plan_chunks(const ProjectionShape& shape, std::optional<std::int64_t> bytes);

}  // namespace softlight
