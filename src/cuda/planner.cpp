#include "cuda/planner.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "cuda/fitting.hpp"

namespace softlight::cuda {
namespace {

template <class Table>
Geometry look_up(const Table& table, std::int64_t size) {
  return table[std::min<std::size_t>(octave_of(size), table.size() - 1)];
}

/// Staging reads whole rows, which costs nothing extra only while they are this short.
bool may_stage(const Problem& problem, const Packing& packing) {
  constexpr int memory_access_bytes = 64;
  return !problem.has_range() || problem.width <= memory_access_bytes / packing.element_size;
}

class Planner {
 public:
  Planner(const Problem& problem, const DeviceInfo& device, const Tuning& tuning)
      : fitting_(problem, device),
        problem_(problem),
        device_(device),
        packing_(fitting_.packing),
        inputs_(problem.recipe.reads_grad() ? 2 : 1),
        tables_(tuning.classes[packing_.element_size > 2 ? 1 : 0][inputs_ - 1]),
        few_rows_(tuning.few_rows),
        most_elements_(elements_for_a_thread()) {}

  [[nodiscard]] Plan plan() const {
    if (packing_.runs_across) return plan_columns();
    return plan_rows();
  }

  /// For `batch_invariant`; call it on `awkward_row`, so that the result fits any layout.
  [[nodiscard]] Geometry invariant_geometry() const {
    const int vector = problem_.width % packing_.full_vector == 0 ? packing_.full_vector : 1;
    Geometry geometry = vector > 1 ? resident_geometry(vector) : staged_geometry();
    geometry.schedule = Schedule::resident;
    geometry.repeats = 1;
    return grow(geometry) ? geometry : split_rows_geometry(vector);
  }

  [[nodiscard]] Geometry staged_geometry() const { return look_up(tables_.staged, problem_.width); }

 private:
  [[nodiscard]] int elements_for_a_thread() const {
    if (!fitting_.has_element_options()) return max_packs * packing_.full_vector;
    // A bias's gradient takes as many registers again.
    const bool sums_side = problem_.has(ops::side) && problem_.recipe.is_backward();
    return std::max(tables_.option_elements / (sums_side ? 2 : 1), packing_.full_vector);
  }

  [[nodiscard]] Plan plan_rows() const {
    const bool whole_packs = packing_.aligned_vector == packing_.full_vector;
    const bool short_rows = problem_.width <= tables_.staged_up_to;
    // Lone 16-bit elements are too small to keep the memory system busy.
    const bool tiny_packs = packing_.in_phase_vector * packing_.element_size < 4;
    // One block of draws serves a whole pack, but only one staged element.
    const bool fills_a_team = problem_.width >= 4 * std::int64_t{packing_.full_vector};
    const bool draws_in_packs = problem_.has(ops::keep) && fills_a_team && !tiny_packs;
    if (!whole_packs && !draws_in_packs && may_stage(problem_, packing_) &&
        (short_rows ? packing_.flat : tiny_packs && packing_.contiguous_rows)) {
      Geometry geometry = staged_geometry();
      geometry.schedule = Schedule::staged;
      if (!packing_.flat) geometry.threads = std::max(geometry.members, warp_size);
      if (const auto plan = hold(geometry)) return *plan;
    }
    if (const auto plan = one_pass()) return *plan;
    Geometry geometry = resident_geometry(packing_.in_phase_vector);
    // Ragged rows need a member for each element at their ends.
    if (geometry.vector > packing_.aligned_vector && geometry.members < 2 * geometry.vector) {
      if (fills_a_team) {
        geometry.members = 2 * geometry.vector;
      } else {
        geometry.vector = packing_.aligned_vector;
      }
    }
    if (const auto plan = hold(geometry)) return *plan;
    return fitting_.fit(split_rows_geometry(packing_.in_phase_vector)).value();
  }

  /// A call that makes one pass over its rows has no need to hold them, which only pays while a
  /// block does it.
  [[nodiscard]] std::optional<Plan> one_pass() const {
    const ops::Recipe& recipe = problem_.recipe;
    if (recipe.stage == ops::Stage::whole) return std::nullopt;
    Geometry geometry = recipe.stage == ops::Stage::finish ? tables_.finish : tables_.summary;
    constexpr std::int64_t least_tiles = 2;
    const int tile = geometry.members * geometry.tile_packs * packing_.full_vector;
    if (problem_.width < least_tiles * tile) return std::nullopt;
    geometry.vector = packing_.in_phase_vector;
    return fitting_.fit(shrink_tile(geometry));
  }

  [[nodiscard]] Plan plan_columns() const {
    if (const auto plan = hold(to_this_batch(look_up(tables_.columns, problem_.width))))
      return *plan;
    return fitting_.fit(shrink_tile(to_this_batch(tables_.split_columns))).value();
  }

  [[nodiscard]] Geometry split_rows_geometry(int vector) const {
    Geometry geometry = tables_.split_rows;
    geometry.vector = vector;
    return shrink_tile(geometry);
  }

  [[nodiscard]] Geometry resident_geometry(int vector) const {
    Geometry geometry = look_up(tables_.resident, problem_.width / packing_.full_vector);
    geometry.vector = vector;
    // Parking pays only for whole packs.
    if (vector < packing_.full_vector) geometry.kept = max_packs;
    // Options have their own limit on a thread's elements, which `grow` reaches from below.
    if (fitting_.has_element_options()) {
      geometry.members = std::min(geometry.members, 8);
      geometry.cluster = 1;
      geometry.threads = Geometry{}.threads;
    }
    while (vector < packing_.full_vector && has_room_in_warp(geometry)) geometry.members *= 2;
    return geometry;
  }

  /// Small accesses coalesce only if many members sit side by side, but each needs a few in flight.
  [[nodiscard]] bool has_room_in_warp(const Geometry& geometry) const {
    constexpr std::int64_t least_packs = 4;
    const int positions = geometry.schedule == Schedule::columns ? 1 : geometry.vector;
    return geometry.members * geometry.across < warp_size &&
           problem_.width > least_packs * geometry.members * positions;
  }

  /// Fits a columns geometry, tuned for a long and aligned batch axis, to the one at hand.
  [[nodiscard]] Geometry to_this_batch(Geometry geometry) const {
    geometry.vector = std::min(geometry.vector, packing_.full_vector);
    while (geometry.vector > packing_.column_vector) {
      geometry.vector /= 2;
      geometry.kept = max_packs;
      if (geometry.across < warp_size && geometry.members > 1) {
        geometry.across *= 2;
        geometry.members /= 2;
      }
    }
    // Threads reach no further across than memory is contiguous. An operand that is transposed
    // against the others needs a warp to cover some of each direction.
    const std::int64_t contiguous = ceil_divide(problem_.batch[0].size, geometry.vector);
    const std::int64_t most =
        packing_.runs_along ? std::min<std::int64_t>(contiguous, 8) : contiguous;
    while (geometry.across / 2 >= most) {
      geometry.across /= 2;
      if (geometry.cluster > 1 || geometry.tile_packs > 0 || has_room_in_warp(geometry)) {
        geometry.members *= 2;
      }
      geometry.cluster = std::max(1, geometry.cluster / 2);
    }
    return geometry;
  }

  /// A plan that reads each row once, if there is a good one.
  [[nodiscard]] std::optional<Plan> hold(Geometry geometry) const {
    const std::optional<Plan> plan = grow(geometry);
    if (!plan) return std::nullopt;

    const std::int64_t groups = ceil_divide(problem_.rows, plan->block_rows());
    if (groups * plan->cluster >= device_.multiprocessors || plan->team_warps() == 1) return plan;

    // Too few rows: with one wave of blocks, what counts is how soon each is done.
    const std::int64_t bytes = problem_.width * plan->team_rows() * packing_.element_size * inputs_;
    const auto leaves_half_idle = [&] {
      return 2 * groups * geometry.cluster <= device_.multiprocessors;
    };
    while (leaves_half_idle() && geometry.cluster < device_.max_cluster &&
           bytes / (2 * std::int64_t{geometry.cluster}) >= few_rows_.least_block_bytes) {
      geometry.cluster *= 2;
    }
    if (leaves_half_idle() && bytes / geometry.cluster > few_rows_.most_block_bytes) {
      return std::nullopt;
    }
    Plan best = fitting_.fit(geometry).value_or(*plan);
    geometry.kept = max_packs;
    for (; geometry.members * geometry.across <= max_threads; geometry.members *= 2) {
      best = fitting_.fit(geometry).value_or(best);
      if (best.parked == 0 && best.packs <= few_rows_.packs) break;
    }
    return best;
  }

  /// Spreads rows over more threads until they fit. This carries the tuned geometries over to
  /// narrower packs, wider arithmetic, longer rows and smaller devices.
  std::optional<Plan> grow(Geometry& geometry) const {
    while (geometry.cluster > device_.max_cluster) {
      geometry.cluster /= 2;
      if (geometry.members * geometry.across < max_threads) geometry.members *= 2;
    }
    std::optional<Plan> best;
    for (Geometry tried = geometry;;) {
      if (const auto plan = fitting_.fit(tried)) {
        best = plan;
        geometry = tried;
        if (plan->packs * plan->vector <= most_elements_) return best;
      }
      const int team_threads = tried.members * tried.across;
      if (tried.repeats > 1 && !best) {
        tried.repeats /= 2;
      } else if (team_threads >= 256 && tried.cluster < device_.max_cluster) {
        tried.cluster *= 2;
      } else if (team_threads < max_threads) {
        tried.members *= 2;
      } else {
        return best;
      }
      if (tried.members > warp_size) tried.repeats = 1;
    }
  }

  /// A split geometry fits any problem once its tile is small enough.
  [[nodiscard]] Geometry shrink_tile(Geometry geometry) const {
    if (geometry.vector * packing_.element_size < pack_bytes) {
      geometry.tile_packs = std::min(max_packs, 2 * geometry.tile_packs);
    }
    geometry.tile_packs = std::min(geometry.tile_packs, most_elements_ / geometry.vector);
    while (!fitting_.fit(geometry)) {
      if (geometry.tile_packs > 1) {
        geometry.tile_packs /= 2;
      } else if (geometry.vector > 1) {
        geometry.vector /= 2;
      } else if (geometry.members * geometry.across > 2 * warp_size) {
        geometry.members /= 2;
      } else {
        throw Error(ErrorKind::device, "no kernel fits this GPU's registers and shared memory");
      }
    }
    return geometry;
  }

  const Fitting fitting_;
  const Problem& problem_;
  const DeviceInfo& device_;
  const Packing& packing_;
  const int inputs_;
  const ClassTuning& tables_;
  const FewRowsTuning& few_rows_;
  const int most_elements_;
};

/// One row with the problem's width, types and formula, in the layout that needs most registers.
Problem awkward_row(Problem problem) {
  problem.rows = 1;
  problem.turns = {1, {}};
  problem.batch.truncate(1);
  problem.batch[0] = {1, {}};
  problem.row.truncate(0);
  problem.row.push_back({std::max<std::int64_t>(problem.width, 2), {}});
  problem.row[0].stride.fill(-1);
  problem.row.push_back({1, {}});
  return problem;
}

/// A row's bits depend on which thread takes which position and on the order of the merges. Those
/// are chosen from the width alone; the layout decides only how the elements travel.
Plan plan_invariant(const Problem& problem, const DeviceInfo& device, const Tuning& tuning) {
  const Problem awkward = awkward_row(problem);
  const Planner planner(awkward, device, tuning);
  const Geometry direct = planner.invariant_geometry();
  Geometry staged = direct;
  staged.schedule = Schedule::staged;
  staged.repeats = planner.staged_geometry().repeats;

  const Fitting fitting(problem, device);
  if (planner.staged_geometry().schedule == Schedule::staged &&
      may_stage(problem, fitting.packing)) {
    if (const auto plan = fitting.fit(staged)) return *plan;
  }
  return fitting.fit(direct).value();
}

}  // namespace

Plan make_plan(const Problem& problem, const DeviceInfo& device, const Tuning& tuning) {
  if (problem.batch_invariant) return plan_invariant(problem, device, tuning);
  return Planner(problem, device, tuning).plan();
}

}  // namespace softlight::cuda
