// How a problem is cut up. A panel is a few rows that are worked on together; it is cut, along the
// rows, into tiles; and a part is a run of tiles that one thread reduces to one state a row.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "cpu/kernels.hpp"

namespace softlight::cpu {

/// The tuned numbers, measured on Zen 4 and Zen 5, and for a distant cache on Ice Lake.
namespace tuning {
/// Scores and weights together fill L1. Half this size is 4% slower, and a quarter 15%.
inline constexpr std::int64_t tile_bytes = 16384;
/// Biases, masks and dropout need room in L1 too, so they get fewer rows to a panel: 5% faster.
inline constexpr std::int64_t adjusted_panel_bytes = 8192;
/// A row of many tiles leaves L1 anyway, and with one input it is 5% faster in half as many.
inline constexpr std::int64_t long_tile_bytes = 32768;
/// With lanes across the rows, a tile may grow to this if it then holds them whole.
inline constexpr std::int64_t whole_columns_bytes = 32768;
/// A pipeline's stages are this far apart, and four such batches share L1. Twice as far is 5%
/// faster where L1 has 48 KB, and four times 25% slower.
inline constexpr std::int64_t batch_bytes = 4096;
/// How far it fetches ahead. From main memory, half as far is 25% slower.
inline constexpr std::int64_t ahead_bytes = 8192;
/// With a distant cache, that half is 3% faster.
inline constexpr std::int64_t distant_ahead_bytes = 4096;
/// How far it fetches an output that is not streamed: 10% faster, and less so at twice as far.
inline constexpr std::int64_t out_ahead_bytes = 2048;
/// A row this long with a length of its own makes a panel by itself.
inline constexpr std::int64_t lone_row_bytes = 1024;
/// So does a row this long that a loss may skip.
inline constexpr std::int64_t lone_loss_row_bytes = 4096;
/// The shortest and the preferred run of memory that such a tile takes from a strided array.
inline constexpr std::int64_t least_run_bytes = 256;
inline constexpr std::int64_t long_run_bytes = 1024;
/// Rows of fewer vectors than this are transposed, so that no lanes are wasted or folded.
inline constexpr std::int64_t short_row_vectors = 4;
/// Not tuned: with groups of 16, it keeps every chain of additions to 32.
inline constexpr std::int64_t most_strip_vectors = 512;
inline constexpr std::int64_t most_panel_rows = 256;
inline constexpr std::int64_t most_along_parts = 256;
inline constexpr std::int64_t most_across_parts = 32;
/// The weights of a panel are kept between its passes if they fit in L2.
inline constexpr std::int64_t most_kept_bytes = 1 << 20;
/// More lines than L1 has ways, a multiple of this far apart, are copied rather than used in place.
inline constexpr std::int64_t clashing_stride_bytes = 4096;
inline constexpr std::int64_t cache_ways = 8;
/// With its input, an output of this size outgrows a core's share of the last cache.
inline constexpr std::int64_t least_streamed_bytes = 8 << 20;
/// A panel with fewer elements costs more to set up than to compute.
inline constexpr std::int64_t least_panel_elements = 128;
/// A thread's share must take longer than waking it does.
inline constexpr std::int64_t least_thread_elements = 16384;
/// With this many panels a thread, one more or less matters too little to split any.
inline constexpr std::int64_t ample_thread_panels = 8;
inline constexpr std::int64_t most_threads = 1024;
}  // namespace tuning

/// A plan depends on neither the thread count nor any address, and so the bits do not. Under
/// `batch_invariant`, `lanes` and the cuts along a row depend on the width alone.
struct Plan {
  Lanes lanes;
  int panel_axis;  ///< The batch axis along which a panel's rows lie.
  std::int64_t panel_rows;
  std::int64_t panels;
  std::int64_t tile_width;  ///< Of all but the last tile, which takes what is left.
  std::int64_t tiles;
  std::int64_t part_tiles;
  std::int64_t parts;
  AxisList row;  ///< The row axes, in the order in which they are walked.
};

/// `lanes` is the length of a vector of the problem's arithmetic.
Plan make_plan(const Problem& problem, int lanes);

/// Whether a loss may have no use for the elements of some rows.
inline bool may_skip_rows(const Problem& problem) {
  return (problem.recipe.formula == ops::Formula::loss_grad && !problem.recipe.ends_rows) ||
         (problem.picks.skips_ignored && problem.picks.count > 0);
}

/// `unit` is a power of two.
constexpr std::int64_t round_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) & -unit;
}

}  // namespace softlight::cpu
