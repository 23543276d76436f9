#include "families/loss/chunks.hpp"

#include <algorithm>

#include "core/checks.hpp"
#include "core/integers.hpp"

namespace softlight {
namespace {

/// Each chunk reads and writes the weight's whole summed gradient. This many rows hide that cost.
constexpr std::int64_t gpu_rows = 2048;
constexpr std::int64_t cpu_rows = 512;
/// Products run fastest on whole tiles.
constexpr std::int64_t tile_rows = 128;
/// cuBLAS is several times slower unless each row starts at a multiple of this.
constexpr std::int64_t aligned_bytes = 16;
constexpr std::int64_t padded_bytes = 128;

std::int64_t round_up(std::int64_t count, std::int64_t unit) {
  return ceil_divide(count, unit) * unit;
}

}  // namespace

Chunks plan_chunks(const ProjectionShape& shape, std::optional<std::int64_t> bytes) {
  const auto [rows, features, classes, size, may_spare_sum, on_gpu] = shape;
  if (bytes && *bytes < 1)
    refuse("chunk_bytes", "is " + std::to_string(*bytes) + "; it must be above 0");
  const bool pads = on_gpu && classes * size % aligned_bytes != 0;
  const std::int64_t padded = pads ? round_up(classes, padded_bytes / size) : classes;
  const std::int64_t row_bytes = std::max<std::int64_t>(padded * size, 1);

  std::int64_t most = on_gpu ? gpu_rows : cpu_rows;
  // Few classes would make chunks too small to be worth their launches.
  most = std::max(most, (std::int64_t{on_gpu ? 64 : 4} << 20) / row_bytes);
  if (may_spare_sum && rows * size <= features * std::max(size, 4)) most = rows;
  if (bytes) most = *bytes / row_bytes;
  most = std::max<std::int64_t>(most, 1);
  if (rows <= most) return {std::max<std::int64_t>(rows, 1), padded};

  const std::int64_t grain = most < 4 * tile_rows ? 1 : tile_rows;
  const std::int64_t chunks = ceil_divide(rows, most / grain * grain);
  return {round_up(ceil_divide(rows, chunks), grain), padded};
}

}  // namespace softlight
