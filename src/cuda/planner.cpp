#include "cuda/planner.hpp"

#include <algorithm>
#include <optional>

#include "cuda/fitting.hpp"
#include "cuda/geometry_rules.hpp"
#include "cuda/staging.hpp"

namespace softlight::cuda {
namespace {

template <class Table>
Geometry look_up(const Table& table, std::int64_t size) {
  return table[std::min<std::size_t>(octave_of(size), table.size() - 1)];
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
    return grow(geometry, most_elements_) ? geometry : split_rows_geometry(vector);
  }

  [[nodiscard]] Geometry staged_geometry() const { return look_up(tables_.staged, problem_.width); }

 private:
  [[nodiscard]] int elements_for_a_thread() const {
    if (!fitting_.has_element_options()) return max_packs * packing_.full_vector;
    // A bias's gradient takes as many registers again.
    return std::max(tables_.option_elements / (sums_side(problem_) ? 2 : 1), packing_.full_vector);
  }

  [[nodiscard]] Plan plan_rows() const {
    if (const auto plan = staged_rows()) return *plan;
    if (const auto plan = one_pass()) return *plan;
    if (const auto plan = hold(suits_tables() ? plain_rows() : other_rows())) return *plan;
    return fitting_.fit(split_rows_geometry(packing_.in_phase_vector)).value();
  }

  /// A loss that holds long rows moves them as softmax does.
  [[nodiscard]] bool suits_tables() const {
    constexpr std::int64_t long_row = 4096;
    return is_plain(fitting_) || (!fitting_.has_element_options() && problem_.width > long_row &&
                                  problem_.recipe.stage == ops::Stage::whole);
  }

  [[nodiscard]] std::optional<Plan> staged_rows() const {
    if (packing_.aligned_vector == packing_.full_vector || !packing_.contiguous_rows)
      return std::nullopt;
    const bool is_short = problem_.width <= tables_.staged_up_to;
    const bool is_tuned = is_plain(fitting_) && packing_.flat;
    if (!(is_tuned && (is_short || packing_.in_phase_vector > 1) ? is_short
                                                                 : suits_staged_rows(fitting_))) {
      return std::nullopt;
    }
    Geometry geometry = staged_rows_geometry(fitting_);
    // The tuned geometries park what registers cannot hold.
    const bool is_long = geometry.cluster > 1 && geometry.members > 256;
    if (is_plain(fitting_) && ((is_tuned && is_short) || is_long)) geometry = staged_geometry();
    geometry.schedule = Schedule::staged;
    return hold(geometry);
  }

  [[nodiscard]] Geometry plain_rows() const {
    Geometry geometry = resident_geometry(packing_.in_phase_vector);
    // Ragged rows need a member for each element at their ends.
    if (geometry.vector > packing_.aligned_vector && geometry.members < 2 * geometry.vector) {
      if (problem_.width >= 4 * std::int64_t{packing_.full_vector}) {
        geometry.members = 2 * geometry.vector;
      } else {
        geometry.vector = packing_.aligned_vector;
      }
    }
    return geometry;
  }

  /// Holding a quarter more elements costs less than doubling the threads and half filling them.
  [[nodiscard]] Geometry other_rows() const {
    return direct_rows_geometry(fitting_, std::min(most_elements_, 32) * 5 / 4);
  }

  /// A call that makes one pass need not hold its rows. Holding pays only if one block can do it.
  [[nodiscard]] std::optional<Plan> one_pass() const {
    const ops::Recipe& recipe = problem_.recipe;
    if (recipe.stage == ops::Stage::whole) return std::nullopt;
    Geometry geometry = recipe.stage == ops::Stage::finish ? tables_.finish : tables_.summary;
    constexpr std::int64_t least_tiles = 2;
    const int tile = geometry.members * geometry.tile_packs * packing_.full_vector;
    if (problem_.width <= least_tiles * tile) return std::nullopt;
    geometry.vector = packing_.in_phase_vector;
    return fitting_.fit(shrink_tile(geometry, geometry.vector * packing_.element_size < 4 ? 4 : 2));
  }

  [[nodiscard]] Plan plan_columns() const {
    if (is_plain(fitting_) && packing_.column_vector == packing_.full_vector) {
      if (const auto plan = hold(to_this_batch(look_up(tables_.columns, problem_.width))))
        return *plan;
      return fitting_.fit(shrink_tile(to_this_batch(tables_.split_columns))).value();
    }
    if (const auto staged = staged_columns_geometry(fitting_)) {
      if (const auto plan = hold(*staged)) return *plan;
    }
    const Geometry direct = direct_columns_geometry(fitting_);
    if (problem_.recipe.stage == ops::Stage::whole || direct.cluster == 1) {
      // For a cluster of the largest blocks, waiting takes longer than reading the rows again.
      const auto plan = hold(direct);
      if (plan && (plan->threads < max_threads || plan->cluster == 1)) return *plan;
    }
    return fitting_.fit(shrink_tile(split_columns_geometry(fitting_), 1)).value();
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
    const bool columns = geometry.schedule == Schedule::columns;
    const std::int64_t least_packs = columns ? 4 : 8;
    const int positions = columns ? 1 : geometry.vector;
    return geometry.members * geometry.across < warp_size &&
           problem_.width > least_packs * geometry.members * positions;
  }

  /// Fits a columns geometry, tuned for a long batch axis, to the one at hand.
  [[nodiscard]] Geometry to_this_batch(Geometry geometry) const {
    geometry.vector = std::min(geometry.vector, packing_.full_vector);
    // Threads reach no further across than memory is contiguous.
    const std::int64_t most = ceil_divide(problem_.batch[0].size, geometry.vector);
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
    const std::optional<Plan> plan = grow(geometry, max_packs * packing_.full_vector);
    if (!plan) return std::nullopt;

    const std::int64_t groups = row_groups(problem_, *plan);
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
  std::optional<Plan> grow(Geometry& geometry, int most_elements) const {
    while (geometry.cluster > device_.max_cluster) {
      geometry.cluster /= 2;
      if (geometry.members * geometry.across < max_threads) geometry.members *= 2;
    }
    std::optional<Plan> best;
    for (Geometry tried = geometry;;) {
      if (const auto plan = fitting_.fit(tried)) {
        best = plan;
        geometry = tried;
        if (plan->packs * plan->vector <= most_elements) return best;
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
  [[nodiscard]] Geometry shrink_tile(Geometry geometry, int for_small_packs = 2) const {
    if (geometry.vector * packing_.element_size < pack_bytes) {
      geometry.tile_packs = std::min(max_packs, for_small_packs * geometry.tile_packs);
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
  staged.repeats = problem.turns.size > 1 ? 1 : planner.staged_geometry().repeats;

  const Fitting fitting(problem, device);
  if (planner.staged_geometry().schedule == Schedule::staged) {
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
