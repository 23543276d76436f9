#include "cuda/staging.hpp"

#include <algorithm>
#include <span>

#include "core/integers.hpp"
#include "cuda/device/shared_layout.hpp"
#include "cuda/packing.hpp"

namespace softlight::cuda {
namespace {

/// Copies bypass a multiprocessor's cache. If all blocks copied the same few lines, they would
/// queue for them: that made a call with a shared bias three times slower.
bool stays_cached(const Problem& problem, const Plan& plan, int operand) {
  constexpr std::int64_t most_bytes = 128 << 10;
  std::int64_t bytes = size_of(plan.type[operand]);
  bool is_shared = false;
  const auto count = [&](const Axis& axis) {
    is_shared = is_shared || (axis.stride[operand] == 0 && axis.size > 1);
    if (axis.stride[operand] != 0 && bytes <= most_bytes) bytes *= std::min(axis.size, most_bytes);
  };
  count(problem.turns);
  count(problem.row[0]);
  std::ranges::for_each(problem.batch, count);
  return is_shared && bytes <= most_bytes;
}

/// Whether rows that follow one another in shared memory would start in the same few banks.
bool crowds_banks(const Problem& problem, const Plan& plan, int operand) {
  const std::int64_t bytes = problem.width * SharedLayout::staged_size(plan, operand);
  return bytes % sector_bytes == 0 && plan.members < warp_size;
}

/// Positions that a range excludes are normally not read, but very short rows are read whole.
bool takes_whole_rows(const Problem& problem, const Plan& plan, int operand) {
  return !problem.has_range() || problem.width * size_of(plan.type[operand]) <= 2 * sector_bytes ||
         operand == ops::out || operand == ops::side || operand == ops::keep;
}

std::int64_t slabs_in_a_tile(const Problem& problem, const Plan& plan) {
  const bool several = plan.holds_whole_rows() && problem.batch.size() > 1;
  return several ? plan.block_rows() / problem.batch[0].size : 1;
}

/// The gaps in a sliced `source` are copied with it, if there is room for them.
Staging slabs_of(const Problem& problem, const Plan& plan, int operand) {
  const Axis& fastest = problem.batch[0];
  if (fastest.size < 2 || fastest.size > plan.block_rows() || fastest.stride[operand] != 1) {
    return Staging::none;
  }
  const std::int64_t slabs = slabs_in_a_tile(problem, plan);
  const std::int64_t along = problem.row[0].stride[operand];
  const std::int64_t pitch = slabs > 1 ? problem.batch[1].stride[operand] : along * problem.width;
  if (slabs > 1 && !follows_on({&fastest + 1, problem.batch.end()}, operand, pitch)) {
    return Staging::none;
  }
  if (along == fastest.size && pitch == along * problem.width) return Staging::slabs;
  const std::int64_t length = plan.tile();
  const bool fits = along >= fastest.size && pitch >= along * problem.width &&
                    (slabs - 1) * pitch + length * along <= SharedLayout::loose_elements(plan);
  return operand == ops::source && fits ? Staging::loose_slabs : Staging::none;
}

Staging staging_of(const Problem& problem, const Plan& plan, int operand) {
  const bool is_output = operand == ops::out || operand == ops::side;
  if (!plan.has(static_cast<ops::Operand>(operand)) || problem.row.size() > 1 ||
      (is_output && !plan.recipe.writes_elements()) || (operand == ops::side && plan.turning) ||
      (operand == ops::keep && plan.dropout == ops::Dropout::bit_mask)) {
    return Staging::none;
  }
  if (!is_output && stays_cached(problem, plan, operand)) return Staging::none;
  const std::int64_t along = problem.row[0].stride[operand];
  const std::int64_t across = problem.batch[0].stride[operand];
  const bool whole = takes_whole_rows(problem, plan, operand);
  if (along == 1 || problem.width <= 1) {
    const bool is_flat =
        whole && (plan.block_rows() == 1 ||
                  (plan.holds_whole_rows() && !crowds_banks(problem, plan, operand) &&
                   follows_on(problem.batch, operand, problem.width)));
    // A warp that stores neighbours needs no tile, except to keep up with a plain call.
    const bool stores_lines = is_output && plan.across == 1 && plan.members >= warp_size;
    if (stores_lines && (!is_flat || plan.has_element_options())) return Staging::none;
    if (is_flat) return Staging::flat;
    // Threads that all read one row, or rows within a sector, are served as well by the cache.
    const int most_bytes = is_output ? pack_bytes - 1 : sector_bytes;
    const bool is_short = problem.width * size_of(plan.type[operand]) <= most_bytes;
    return across == 0 || (is_short && operand != ops::keep) ? Staging::none : Staging::rows;
  }
  if (across != 1 || along == 0 || !whole) return Staging::none;
  // A tile cannot mix slabs and positions. If `out` or `source` has slabs, all operands use those.
  if (slabs_of(problem, plan, problem.lead()) != Staging::none ||
      slabs_of(problem, plan, ops::source) != Staging::none) {
    return slabs_of(problem, plan, operand);
  }
  constexpr int least_rows = 8;
  if (is_output && (plan.members == 1 || plan.across >= 2 * least_rows)) return Staging::none;
  // A tile ends with the fastest batch axis, so a short one would leave most of the block idle.
  const bool fills_block = 4 * problem.batch[0].size >= plan.block_rows();
  return plan.block_rows() >= least_rows && fills_block ? Staging::positions : Staging::none;
}

/// Whether `source` and `out` lie alike in a tile.
bool lie_alike(const Problem& problem, const Plan& plan) {
  const auto drift = [](const Axis& axis) {
    return axis.stride[ops::source] != axis.stride[ops::out];
  };
  const auto skew = [&](ops::Operand operand) {
    const Buffer& buffer = problem.buffers[operand];
    return (reinterpret_cast<std::uintptr_t>(buffer.data) +
            buffer.origin * size_of(plan.type[operand])) %
           pack_bytes;
  };
  return plan.is_staged(ops::out) && plan.staging[ops::source] == plan.staging[ops::out] &&
         size_of(plan.type[ops::source]) == size_of(plan.type[ops::out]) &&
         skew(ops::source) == skew(ops::out) && std::ranges::none_of(problem.row, drift) &&
         std::ranges::none_of(problem.batch, drift);
}

}  // namespace

void choose_staging(const Problem& problem, Plan& plan) {
  for (int operand = 0; operand < ops::element_operand_count; ++operand) {
    plan.staging[operand] = staging_of(problem, plan, operand);
  }
  // Many short plain rows leave shared memory to spare. Elsewhere it limits the blocks at work.
  const bool is_crowded =
      plan.block_rows() == 1 || plan.has_element_options() || plan.has_stretches();
  plan.overwrites =
      is_crowded && !plan.accumulate && problem.turns.size == 1 && lie_alike(problem, plan);
}

std::int64_t stretch_of(const Problem& problem, const Plan& plan) {
  const std::int64_t fastest = problem.batch[0].size;
  if (!plan.has_stretches()) return std::max<std::int64_t>(problem.rows, 1);
  return plan.stages_by(Staging::positions) ? fastest : fastest * slabs_in_a_tile(problem, plan);
}

std::int64_t row_groups(const Problem& problem, const Plan& plan) {
  if (!plan.has_stretches()) return ceil_divide(problem.rows, plan.block_rows());
  const std::int64_t stretch = stretch_of(problem, plan);
  return ceil_divide(problem.rows, stretch) * ceil_divide(stretch, plan.block_rows());
}

}  // namespace softlight::cuda
