// How a problem is cut up. A panel is a few rows that are worked on together; it is cut, along the
// rows, into tiles; and a part is a run of tiles that one thread reduces to one state a row.
#pragma once

#include <cstdint>
#include <utility>

#include "core/dtype.hpp"
#include "core/problem.hpp"
#include "cpu/kernels.hpp"

namespace softlight::cpu {

/// The tuned numbers, measured on Zen 4 and Zen 5, and for a distant cache on Ice Lake. Those
/// for sharing columns were measured on 16 cores of a later Xeon.
namespace tuning {
/// Scores and weights together fill L1. Half this size is 4% slower, and a quarter 15%.
inline constexpr std::int64_t tile_bytes = 16384;
/// Biases, masks and dropout need room in L1 too, so they get fewer rows to a panel: 5% faster.
inline constexpr std::int64_t adjusted_panel_bytes = 8192;
/// A row of many tiles leaves L1 anyway. With one input, tiles twice as large are 5% faster.
inline constexpr std::int64_t long_tile_bytes = 32768;
/// With lanes across the rows, a tile may grow to this if it then holds them whole.
inline constexpr std::int64_t whole_columns_bytes = 32768;
/// A pipeline's stages are this far apart, and four such batches share L1. Twice as far is 5%
/// faster where L1 has 48 KB, and four times 25% slower.
inline constexpr std::int64_t batch_bytes = 4096;
/// A pipeline converts this much of a bias at a time, and restarts for each such piece.
inline constexpr std::int64_t piped_bias_bytes = 65536;
/// How far a pipeline prefetches. From main memory, half as far is 25% slower.
inline constexpr std::int64_t ahead_bytes = 8192;
/// With a distant cache, half as far is 3% faster.
inline constexpr std::int64_t distant_ahead_bytes = 4096;
/// How far a pipeline prefetches an output that is not streamed. That gains 10%, and less at twice
/// the distance.
inline constexpr std::int64_t out_ahead_bytes = 2048;
/// A row this long with a length of its own makes a panel by itself.
inline constexpr std::int64_t lone_row_bytes = 1024;
/// So does a row this long that a loss may skip.
inline constexpr std::int64_t lone_loss_row_bytes = 4096;
/// The shortest and the preferred run of memory that a tile of columns takes from a strided array.
inline constexpr std::int64_t least_run_bytes = 256;
inline constexpr std::int64_t long_run_bytes = 1024;
/// Rows of fewer vectors than this are transposed, so that no lanes are wasted or folded.
inline constexpr std::int64_t short_row_vectors = 4;
/// The same with a gradient or an option's array to transpose too: 30% faster at 49 elements.
inline constexpr std::int64_t short_adjusted_row_vectors = 2;
inline constexpr std::int64_t most_panel_rows = 256;
inline constexpr std::int64_t most_along_parts = 256;
inline constexpr std::int64_t most_across_parts = 32;
/// A sweep down columns takes this much of each line at a time. With a quarter as much, wide
/// columns a page apart take twice as long.
inline constexpr std::int64_t sweep_run_bytes = 4096;
/// The processor can fetch this many lines at once. So up to this many are swept together, and are
/// prefetched by the distance below.
inline constexpr std::int64_t few_lines = 16;
inline constexpr std::int64_t strip_ahead_bytes = 512;
/// Threads share columns in whole cache lines of any type.
inline constexpr std::int64_t piece_columns = 32;
/// Threads that share columns in narrower strips than this contend for cache lines. Where the
/// strips are too few to share well, the lines are cut into bands too.
inline constexpr std::int64_t shared_columns = 256;
inline constexpr std::int64_t ample_strips = 12;
inline constexpr std::int64_t banded_strips = 48;
inline constexpr std::int64_t least_band_lines = 64;
/// Merging this many states of bands is worth a thread.
inline constexpr std::int64_t least_thread_states = 1024;
/// A row may span this many columns, if it has enough lines to pay for combining them.
inline constexpr std::int64_t most_folded_columns = 256;
inline constexpr std::int64_t least_folded_lines = 8;
/// A pipeline takes rows of several tiles if a few of them fit in L2, and there are enough to
/// share.
inline constexpr std::int64_t most_piped_row_bytes = 128 << 10;
inline constexpr std::int64_t least_piped_long_rows = 16;
/// The weights of a panel are kept between its passes if they fit in L2.
inline constexpr std::int64_t most_kept_bytes = 1 << 20;
/// More lines than L1 has ways, a multiple of this far apart, are copied rather than used in place.
inline constexpr std::int64_t clashing_stride_bytes = 4096;
inline constexpr std::int64_t cache_ways = 8;
/// With its input, an output of this size outgrows a core's share of the last cache.
inline constexpr std::int64_t least_streamed_bytes = 8 << 20;
/// Tabulating this many classes costs as much as looking at one pick.
inline constexpr std::int64_t classes_as_dear_as_a_pick = 4;
/// A panel with fewer elements costs more to set up than to compute.
inline constexpr std::int64_t least_panel_elements = 128;
/// A thread's share must take longer than waking it does.
inline constexpr std::int64_t least_thread_elements = 16384;
/// With this many panels a thread, an uneven share matters too little to split any panel.
inline constexpr std::int64_t ample_thread_panels = 8;
inline constexpr std::int64_t most_threads = 1024;
}  // namespace tuning

/// A plan depends on neither the thread count nor any address, so neither do the results' bits.
/// Under `batch_invariant`, `lanes` and the cuts along a row depend on the width alone.
struct Plan {
  Lanes lanes;
  int panel_axis;  ///< The batch axis along which a panel's rows lie.
  std::int64_t panel_rows;
  std::int64_t panels;
  std::int64_t tile_width;  ///< Of all but the last tile, which takes what is left.
  std::int64_t tiles;
  std::int64_t part_tiles;
  std::int64_t parts;
  /// The lines of a panel's table of picks; 0 unless a loss has so many picks that it needs one.
  std::int64_t table_lines = 0;
  AxisList row;  ///< The row axes, in the order in which they are walked.
};

/// `lanes` is the length of a vector of the problem's arithmetic.
Plan make_plan(const Problem& problem, int lanes);

/// Whether rows get a lane each, however they lie.
bool has_short_rows(const Problem& problem, int lanes);
/// Whether a call has at most `scale`, one `temperature`, and a bias or `grad_lse`.
bool has_only_simple_options(const Problem& problem);
/// Whether the source, the gradient and the output are of one type, and have contiguous rows.
bool rows_lie_alike(const Problem& problem);

/// Whether a loss may have no use for the elements of some rows.
inline bool may_skip_rows(const Problem& problem) {
  return (problem.recipe.formula == ops::Formula::loss_grad && !problem.recipe.ends_rows) ||
         (problem.picks.skips_ignored && problem.picks.count > 0) || problem.has(ops::row_mask);
}

/// Whether the output is of a size and a type to be stored past the caches.
inline bool outgrows_caches(const Problem& problem) {
  return problem.buffers[ops::out].dtype == problem.real &&
         problem.rows * problem.width >= tuning::least_streamed_bytes / size_of(problem.real);
}

inline bool writes_in_place(const Problem& problem) {
  const void* out = problem.buffers[ops::out].data;
  return out == problem.buffers[ops::source].data || out == problem.buffers[ops::grad].data;
}

/// `unit` is a power of two.
constexpr std::int64_t round_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) & -unit;
}

/// The lines and the pitch of a buffer for one tile. The extra vector holds a row's remainder, and
/// keeps lines out of each other's cache sets.
inline std::pair<std::int64_t, std::int64_t> tile_buffer(const Plan& plan, int lanes) {
  if (plan.lanes == Lanes::along)
    return {plan.panel_rows, round_up(plan.tile_width, lanes) + lanes};
  return {plan.tile_width, round_up(plan.panel_rows, lanes) + lanes};
}

}  // namespace softlight::cpu
