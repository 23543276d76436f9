// The numbers here were measured on Hopper, on the workloads of `softlight bench mixed`.
#include "cuda/geometry_rules.hpp"

#include <algorithm>

namespace softlight::cuda {
namespace {

constexpr int small_block = 128;
constexpr int large_block = 256;
constexpr int most_cluster = 16;

int members_for(const Problem& problem, int positions) {
  return power_above(ceil_divide(problem.width, positions));
}

/// A bias's gradient takes as many registers again.
int single_elements(const Problem& problem) { return sums_side(problem) ? 16 : 32; }

/// Hands a large team to a cluster. Small blocks hide one another's waits, which is worth up to a
/// fifth, but the largest clusters lose more than that.
Geometry clustered(Geometry geometry) {
  const auto halve_while = [&geometry](int threads, int cluster) {
    while (geometry.members * geometry.across > threads && geometry.cluster < cluster &&
           geometry.members > 1) {
      geometry.members /= 2;
      geometry.cluster *= 2;
    }
  };
  if (geometry.across == 1 && geometry.members > large_block) {
    halve_while(small_block, most_cluster / 2);
  }
  halve_while(large_block, most_cluster);
  return geometry;
}

/// A block takes several short rows in turn, so that it has enough bytes in flight.
int repeats_for(const Fitting& fitting, int members) {
  const Problem& problem = fitting.problem;
  if (problem.turns.size > 1) return 1;
  const int size = fitting.packing.element_size;
  const int elements = power_above(ceil_divide(problem.width, members));
  if (problem.recipe.is_loss()) {
    // Each row also waits for its class, and each block adds up its rows.
    const int least = size == 2 && members <= warp_size && !problem.has_range() ? 2 : 1;
    return std::clamp(16 / elements, least, 16 / size);
  }
  const bool is_along = !fitting.packing.runs_across;
  const bool is_bulky = size > 2 && (problem.recipe.reads_grad() || fitting.has_element_options());
  return std::clamp((is_bulky || (is_along && elements <= 4) ? 16 : 32) / elements, 1, 16);
}

/// A tile of at least `rows` rows that lie side by side.
Geometry tile_across(const Fitting& fitting, int rows) {
  const Problem& problem = fitting.problem;
  const int members = members_for(problem, single_elements(problem));
  Geometry geometry{.schedule = Schedule::staged, .members = members};
  const int repeats = repeats_for(fitting, members);
  if (members <= 8 && rows * members <= large_block * repeats) {
    geometry.across = members > 1 ? warp_size / members : 1;
    geometry.repeats = repeats;
    geometry.threads = rows * members > small_block * repeats ? large_block : small_block;
    return geometry;
  }
  geometry.across = std::clamp(small_block / members, std::min(rows, max_across), max_across);
  return clustered(geometry);
}

/// Each row of a pack has a state of its own, so long packs pay only for short or plain rows, or
/// where a block of dropout's draws serves them.
int column_vector(const Fitting& fitting) {
  const Problem& problem = fitting.problem;
  // Long rows leave a block few threads across, which then need long packs to cover a line.
  const bool is_long = problem.width > 4096 && fitting.packing.element_size == 4 &&
                       problem.recipe.stage == ops::Stage::whole;
  const int least = problem.has(ops::keep) || is_long ? 4 : 2;
  int vector = fitting.packing.column_vector;
  while (!is_plain(fitting) && vector > least && problem.width * vector > max_packs) vector /= 2;
  // Smoothing doubles a state.
  return problem.recipe.smooth && fitting.has_element_options() ? std::min(vector, 4) : vector;
}

/// Threads reach no further across than memory is contiguous. An operand that is transposed against
/// the others needs a warp to cover some of each direction.
int column_threads(const Fitting& fitting, int vector) {
  const int contiguous = power_above(ceil_divide(fitting.problem.batch[0].size, vector));
  return std::min(contiguous, fitting.packing.runs_along ? 8 : warp_size);
}

/// Whether blocks side by side write to the same lines of memory. The L2 cache then limits them, so
/// each should cover many rows.
bool shares_written_lines(const Fitting& fitting) {
  const Problem& problem = fitting.problem;
  const Packing& packing = fitting.packing;
  return problem.recipe.writes_elements() && !packing.runs_along &&
         packing.column_vector < packing.full_vector && problem.batch[0].size > 2 * warp_size;
}

/// Whether a loss has the registers for twice the elements. That pays, as its per-row work is high.
bool takes_long_columns(const Fitting& fitting, int vector) {
  const Problem& problem = fitting.problem;
  return problem.recipe.is_loss() && problem.real == DType::f32 && vector == 2 &&
         column_threads(fitting, vector) == warp_size && !problem.has(ops::mask) &&
         !problem.has_range() && !sums_side(problem);
}

std::optional<Geometry> loss_columns_geometry(const Fitting& fitting, int vector) {
  constexpr int most_width = 256;
  const Problem& problem = fitting.problem;
  if (!takes_long_columns(fitting, vector) || problem.width > most_width) return std::nullopt;
  const ops::Recipe& recipe = problem.recipe;
  const bool keeps_slopes = problem.extras.softcap != 0 && recipe.stage == ops::Stage::whole;
  const bool is_crowded = keeps_slopes || (recipe.smooth && fitting.has_element_options());
  const int members = members_for(problem, is_crowded ? 20 : max_packs);
  // A team is one warp, or at least four.
  const int across = members == 1 || members == 4 ? warp_size : warp_size / 2;
  return Geometry{
      .schedule = Schedule::columns, .members = members, .across = across, .vector = vector};
}

}  // namespace

bool suits_staged_rows(const Fitting& fitting) {
  const Problem& problem = fitting.problem;
  const Packing& packing = fitting.packing;
  // In a tile, a block of draws serves eight elements wherever the rows start.
  if (problem.has(ops::keep)) return true;
  const bool has_packs = packing.in_phase_vector > 1;
  if (has_packs && problem.turns.size > 1) return true;  // ragged rows cannot take turns
  if (problem.width <= 256) {
    const bool is_light = packing.element_size > 2 || !fitting.has_element_options();
    return has_packs || !is_light || problem.width * packing.element_size <= 128;
  }
  // Single 16-bit elements are too small to keep memory busy. They still do well if a range leaves
  // many unread, or if no thread waits for another.
  return !has_packs && packing.element_size == 2 && !problem.has_range() &&
         problem.recipe.stage != ops::Stage::finish;
}

Geometry staged_rows_geometry(const Fitting& fitting) {
  const int members = members_for(fitting.problem, single_elements(fitting.problem));
  return clustered({.schedule = Schedule::staged,
                    .members = members,
                    .repeats = members <= warp_size ? repeats_for(fitting, members) : 1});
}

Geometry direct_rows_geometry(const Fitting& fitting, int elements) {
  const Problem& problem = fitting.problem;
  const Packing& packing = fitting.packing;
  Geometry geometry{.vector = packing.in_phase_vector};
  // A ragged row needs a member for each element at its ends, and four packs to be worth that.
  if (problem.width < 4 * std::int64_t{packing.full_vector})
    geometry.vector = packing.aligned_vector;
  const int bytes = geometry.vector * packing.element_size;
  const bool only_reads = !problem.recipe.writes_elements();
  if (geometry.vector == 1) elements = single_elements(problem);
  if (only_reads && bytes == pack_bytes && problem.width > 256 && !fitting.has_element_options()) {
    const int element_bytes = packing.element_size * (problem.recipe.reads_grad() ? 2 : 1);
    elements = std::min(64, 256 / element_bytes);
    geometry.kept = 0;
  }

  // The members of a row cover a sector together, or two if they store whole packs. A row that
  // is only read, and short, stays in the cache until its one thread is done.
  const bool is_whole = bytes == pack_bytes;
  const int sectors = is_whole && !only_reads ? 2 : 1;
  const bool stays_cached = only_reads && problem.width * packing.element_size <= 2 * sector_bytes;
  int least = std::min(sectors * sector_bytes / bytes,
                       members_for(problem, (is_whole ? 1 : 8) * geometry.vector));
  if (stays_cached) least = 1;
  if (geometry.vector > packing.aligned_vector) least = 2 * geometry.vector;
  geometry.members = std::max(least, members_for(problem, elements));
  return clustered(geometry);
}

std::optional<Geometry> staged_columns_geometry(const Fitting& fitting) {
  const Problem& problem = fitting.problem;
  const Packing& packing = fitting.packing;
  const std::int64_t inner = problem.batch[0].size;
  if (problem.row.size() > 1 || !problem.recipe.writes_elements()) return std::nullopt;
  if (packing.runs_along) return tile_across(fitting, std::min(warp_size, power_above(inner)));

  const bool draws_alone = problem.has(ops::keep) && packing.column_vector < 4 &&
                           (packing.element_size == 2 || problem.width <= max_packs);
  const bool lone_elements = packing.column_vector == 1;
  // A warp would cover less than a line of memory, but whole slabs are one run.
  const bool is_narrow = inner <= warp_size && (lone_elements || problem.width <= 64) &&
                         problem.recipe.stage != ops::Stage::finish;
  const bool is_tall = lone_elements && packing.element_size == 2 && problem.width > 16 &&
                       problem.width <= max_packs;
  if (!draws_alone && !is_narrow && !is_tall) return std::nullopt;
  const Geometry geometry = tile_across(fitting, inner <= max_across ? power_above(inner)
                                                 : is_tall           ? large_block
                                                                     : 64);
  return geometry.cluster == 1 ? std::optional(geometry) : std::nullopt;
}

Geometry direct_columns_geometry(const Fitting& fitting) {
  const Problem& problem = fitting.problem;
  const int vector = column_vector(fitting);
  if (const auto geometry = loss_columns_geometry(fitting, vector)) return *geometry;
  const int bytes = vector * fitting.packing.element_size;
  const int elements = sums_side(problem) ? 16 : problem.width * vector <= 40 ? 40 : 32;
  Geometry geometry{.schedule = Schedule::columns,
                    .members = members_for(problem, std::min(elements / vector, max_packs)),
                    .across = column_threads(fitting, vector),
                    .vector = vector};
  // Two warps make too small a block.
  if (geometry.members * geometry.across == 2 * warp_size) {
    if (geometry.across * bytes >= 4 * sector_bytes) {
      geometry.across /= 2;
    } else if (geometry.across < 8 && vector > 1 && !fitting.has_element_options()) {
      geometry.members /= 2;
    } else {
      geometry.members *= 2;
    }
  }
  if (shares_written_lines(fitting)) {
    const int most_members = fitting.packing.element_size == 2 ? 16 : 64;
    if (geometry.members == 1) geometry.threads = large_block;
    if (vector == 1 && geometry.members >= 4 && geometry.members <= most_members)
      geometry.across = 2 * warp_size;
  }
  // A cluster merges one row far faster than two.
  if (geometry.across == 1 && vector == 2 && geometry.members > large_block) {
    geometry.vector = 1;
    geometry.members /= 2;
  }
  geometry = clustered(geometry);
  const auto narrow_while = [&](int threads, int least_bytes) {
    while (geometry.members * geometry.across > threads && geometry.across * bytes > least_bytes)
      geometry.across /= 2;
  };
  narrow_while(large_block, 4 * sector_bytes);
  narrow_while(2 * large_block, sector_bytes);
  return geometry;
}

Geometry split_columns_geometry(const Fitting& fitting) {
  const Problem& problem = fitting.problem;
  const int vector = std::min(column_vector(fitting), problem.has(ops::keep) ? 4 : 2);
  const bool is_broad = shares_written_lines(fitting) && problem.rows >= 4 * max_across * vector;
  const int across = is_broad ? max_across : column_threads(fitting, vector);
  int members = std::max(small_block / across, 2);
  // A row has at most `max_packs` parts for each member, so few rows need larger teams.
  const std::int64_t groups = ceil_divide(problem.rows, across * vector);
  const std::int64_t filling = std::int64_t{fitting.device.multiprocessors} * max_threads;
  while (members * across < 2 * large_block &&
         groups < filling / (std::int64_t{max_packs} * members * members * across))
    members *= 2;
  const ops::Stage stage = problem.recipe.stage;
  const bool is_long = takes_long_columns(fitting, vector);
  return {.schedule = Schedule::columns,
          .members = members,
          .across = across,
          .vector = vector,
          .tile_packs = (is_long ? 32 : 16) / vector,
          .split_blocks = stage == ops::Stage::finish  ? 1
                          : stage == ops::Stage::whole ? 16
                          : is_long                    ? 8
                                                       : 32};
}

}  // namespace softlight::cuda
