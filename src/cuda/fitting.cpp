#include "cuda/fitting.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/device/shared_layout.hpp"
#include "cuda/registers.hpp"
#include "cuda/staging.hpp"

namespace softlight::cuda {
namespace {

constexpr int registers_per_multiprocessor = 65536;
constexpr int max_registers = 255;
constexpr int max_resident_blocks = 16;  // the least of any supported architecture
constexpr int max_parts = 1024;          // keeps the workspace in proportion to the rows

/// Rounds up to `steps` sizes an octave.
int round_packs(int packs, int steps) {
  const int grain = std::max(1, static_cast<int>(std::bit_floor(unsigned(packs))) / steps);
  return (packs + grain - 1) / grain * grain;
}

/// Whether 32 bits hold the indices, up to a tile past the end, and the strides in bytes.
bool is_narrow(const Problem& problem) {
  constexpr std::int64_t most_index = std::int64_t{1} << 30;
  constexpr std::int64_t most_stride = std::int64_t{1} << 28;
  const auto fits = [](const Axis& axis) {
    return std::ranges::all_of(axis.stride, [](std::int64_t stride) {
      return stride > -most_stride && stride < most_stride;
    });
  };
  return problem.rows <= most_index && problem.width <= most_index && fits(problem.turns) &&
         std::ranges::all_of(problem.row, fits) && std::ranges::all_of(problem.batch, fits);
}

/// The quick tanh's error grows with the cap. It stays far under the step of a 16-bit input, and
/// wider inputs take long enough to load to hide the exact tanh.
bool suits_quick_cap(const Plan& plan, const Problem& problem) {
  constexpr double most_cap = 128;
  constexpr double most_gain = 1e30;  // it is doubled
  return plan.capped && plan.real == Type::f32 && size_of(plan.type[ops::source]) == 2 &&
         problem.extras.softcap * problem.coefficients.sharpness <= most_cap &&
         std::abs(problem.coefficients.gain) < most_gain;
}

bool has_legal_team(const Plan& plan) {
  const bool alone = plan.threads == plan.team_threads();
  if ((plan.split || plan.cluster > 1) && (!alone || plan.team_warps() == 1)) return false;
  if (plan.split && (plan.cluster > 1 || plan.schedule == Schedule::staged)) return false;
  if (plan.schedule == Schedule::resident && plan.across > 1) return false;
  if (plan.repeats > 1 && (plan.schedule != Schedule::staged || plan.team_warps() > 1))
    return false;
  // Each row of a team of several warps needs a thread to own it.
  return plan.team_warps() == 1 || plan.team_rows() == 1 || (alone && plan.lanes() <= plan.members);
}

}  // namespace

Type type_of(DType dtype) {
  return std::array{Type::f16,  Type::bf16, Type::f32, Type::f64,
                    Type::byte, Type::byte, Type::i32, Type::i64}[static_cast<int>(dtype)];
}

std::int64_t positions_in_a_step(const Problem& problem, const Plan& plan) {
  return plan.step() - (plan.by_lines ? plan.step() % problem.row[0].size : 0);
}

Fitting::Fitting(const Problem& problem, const DeviceInfo& device)
    : problem(problem), device(device), packing(problem) {
  work_.recipe = problem.recipe;
  work_.real = type_of(problem.real);
  for (int operand = 0; operand < ops::operand_count; ++operand) {
    const Buffer& buffer = problem.buffers[operand];
    work_.type[operand] = buffer.present ? type_of(buffer.dtype) : Type::absent;
  }
  work_.dropout = problem.dropout.kind;
  // One kernel takes both kinds of seed, so that eager calls and graphs share it.
  if (work_.dropout == ops::Dropout::drawn_from_array) work_.dropout = ops::Dropout::drawn;
  if (problem.has(ops::query)) work_.type[ops::query] = Type::counter;
  if (problem.has(ops::keep) && work_.dropout != ops::Dropout::byte_mask)
    work_.type[ops::keep] = Type::counter;
  work_.capped = problem.extras.softcap != 0;
  work_.quick_cap = suits_quick_cap(work_, problem);
  work_.narrow = is_narrow(problem);
  // A bad temperature spoils its row through the gain.
  work_.scaled = problem.recipe.reads_scores() && !work_.capped &&
                 (problem.coefficients.gain != 1 || problem.has(ops::temperature));
  work_.chained = problem.recipe.is_backward() && problem.extras.chain != 1;
  work_.sinks = problem.has_sink();
  work_.accumulate = problem.accumulate;
  work_.row_axes = problem.row.size();
  work_.batch_axes = problem.batch.size();
}

std::optional<Plan> Fitting::fit(const Geometry& geometry) const {
  const int team_threads = geometry.members * geometry.across;
  if (team_threads > max_threads || geometry.across > max_across ||
      geometry.cluster > device.max_cluster || geometry.vector > packing.full_vector) {
    return std::nullopt;
  }
  Plan plan = work_;
  plan.schedule = geometry.schedule;
  plan.split = geometry.tile_packs > 0;
  plan.vector = geometry.vector;
  plan.across = static_cast<short>(geometry.across);
  plan.cluster = static_cast<short>(geometry.cluster);
  plan.members = static_cast<short>(geometry.members);
  plan.repeats = static_cast<short>(geometry.repeats);
  const bool own_block =
      plan.split || plan.cluster > 1 || (plan.team_warps() > 1 && plan.team_rows() > 1);
  plan.threads =
      static_cast<short>(own_block ? team_threads : std::max(team_threads, geometry.threads));

  if (!has_legal_team(plan)) return std::nullopt;
  const auto completes = [&] {
    return choose_packs(plan, geometry) && choose_access(plan) && choose_occupancy(plan);
  };
  // Without turning, the runner launches the kernel once for each turn.
  plan.turning = problem.turns.size > 1 && !plan.split && plan.repeats == 1;
  plan.turning = plan.turning && completes() && !plan.ragged;
  if (!plan.turning && !completes()) return std::nullopt;
  if (plan.split) plan.parts = choose_parts(plan, geometry.split_blocks);
  return plan;
}

void Fitting::choose_packing(Plan& plan) const {
  const bool columns = plan.schedule == Schedule::columns;
  for (int operand = 0; operand < ops::element_operand_count; ++operand) {
    plan.packed[operand] = packing.is_packed(operand, plan.vector, columns);
    plan.repeated[operand] = plan.vector > 1 && problem.buffers[operand].present &&
                             (columns || problem.row.size() == 1) &&
                             (columns ? problem.batch : problem.row)[0].stride[operand] == 0;
  }
}

bool Fitting::choose_access(Plan& plan) const {
  choose_packing(plan);
  if (plan.schedule == Schedule::columns) return plan.vector <= packing.column_vector;
  if (plan.schedule == Schedule::staged) {
    choose_staging(problem, plan);
    const auto is_staged = [&](ops::Operand operand) {
      return plan.is_staged(operand) || !plan.has(operand);
    };
    // Parked elements wait in the tile.
    if (plan.parked > 0 && !(is_staged(ops::source) && is_staged(ops::grad))) return false;
    return plan.vector == 1;
  }
  if (plan.vector <= packing.aligned_vector) return true;
  if (problem.batch_invariant) {
    // Packs must hold the same positions wherever the row lies, so they are gathered.
    std::ranges::fill(plan.packed, false);
    return problem.width % plan.vector == 0;
  }
  plan.ragged = true;
  return plan.vector <= packing.in_phase_vector && plan.members >= 2 * plan.vector;
}

bool Fitting::choose_packs(Plan& plan, const Geometry& geometry) const {
  const std::int64_t line = problem.row[0].size;
  plan.by_lines = plan.schedule == Schedule::resident && !plan.split && plan.row_axes == 2 &&
                  !problem.batch_invariant && line > 0 && plan.step() % line * 4 <= plan.step();
  const std::int64_t in_packs = problem.width - problem.width % plan.pack_positions();
  const std::int64_t needed =
      plan.split ? geometry.tile_packs
                 : ceil_divide(in_packs, positions_in_a_step(problem, plan) * plan.cluster);
  const bool parks = !plan.has_element_options();
  const bool several_sums = parks && plan.vector == 1 && geometry.kept < max_packs / 2;
  if (needed > (several_sums ? 2 : 1) * max_packs) return false;
  // Large tiles take finer steps, since their unused part would cost occupancy.
  const bool large = needed * plan.threads >= 2048;
  plan.packs = static_cast<short>(
      round_packs(std::max(static_cast<int>(needed), 1), large ? 4 : plan.pack_steps()));
  if (parks) plan.parked = static_cast<short>(std::max(0, plan.packs - geometry.kept));
  return true;
}

int Fitting::choose_parts(const Plan& plan, int split_blocks) const {
  const std::int64_t tiles = std::max<std::int64_t>(1, ceil_divide(problem.width, plan.tile()));
  if (!plan.summarises()) {  // no part waits for another, so there can be many
    constexpr std::int64_t most_parts = 1 << 20;
    const std::int64_t wanted = std::min(ceil_divide(tiles, std::max(split_blocks, 1)), most_parts);
    const std::int64_t parts = plan.recipe.writes_elements() ? wanted : 1;
    return static_cast<int>(ceil_divide(tiles, ceil_divide(tiles, parts)));
  }
  // Another part might overwrite the target's logit before it is read.
  if (plan.recipe.ends_rows && plan.recipe.writes_elements()) return 1;
  const std::int64_t groups = problem.batch_invariant ? 1 : row_groups(problem, plan);
  const std::int64_t wanted = std::int64_t{device.multiprocessors} * split_blocks / groups;
  const std::int64_t parts =
      std::clamp<std::int64_t>(wanted, 1, std::min(max_parts, max_packs * plan.members));
  return static_cast<int>(ceil_divide(tiles, ceil_divide(tiles, parts)));
}

bool Fitting::choose_occupancy(Plan& plan) const {
  const int shared = SharedLayout(plan).total;
  const int registers = (registers_needed(plan) + 7) / 8 * 8;  // they are handed out in eights
  // Each of a multiprocessor's four quarters has its own registers, for whole warps.
  const int warps = registers_per_multiprocessor / 4 / (registers * warp_size) * 4;
  const int blocks =
      std::min({warps * warp_size / plan.threads, device.threads_per_multiprocessor / plan.threads,
                device.shared_per_block / std::max(shared, 1), max_resident_blocks});
  plan.min_blocks = static_cast<short>(blocks);
  // A kernel that spills is given more registers, so a block that is alone must leave some over.
  const int most = std::min(max_registers + 1, registers_per_multiprocessor / plan.threads);
  return blocks > 0 && registers + registers / 4 <= most;
}

}  // namespace softlight::cuda
