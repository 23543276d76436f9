// Makes a Plan from a Geometry. This is the one place that knows which plans are legal.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "core/integers.hpp"
#include "core/problem.hpp"
#include "cuda/geometry.hpp"
#include "cuda/gpu.hpp"
#include "cuda/packing.hpp"

namespace softlight::cuda {

Type type_of(DType dtype);

/// The least power of two that holds `count`, up to `most`. The default is beyond any team.
inline int power_above(std::int64_t count, int most = 1 << 20) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(count, most)));
}

/// The positions that a team covers with one pack for each member.
std::int64_t positions_in_a_step(const Problem& problem, const Plan& plan);

class Fitting {
 public:
  Fitting(const Problem& problem, const DeviceInfo& device);

  /// Nothing if the geometry cannot run this problem on this device without spilling registers.
  [[nodiscard]] std::optional<Plan> fit(const Geometry& geometry) const;

  [[nodiscard]] bool has_element_options() const { return work_.has_element_options(); }

  /// The fields of a plan that no geometry changes.
  [[nodiscard]] const Plan& work() const { return work_; }
  /// Sets `packed` and `repeated`.
  void choose_packing(Plan& plan) const;

  const Problem& problem;
  const DeviceInfo& device;
  const Packing packing;

 private:
  [[nodiscard]] bool choose_access(Plan& plan) const;
  [[nodiscard]] bool choose_packs(Plan& plan, const Geometry& geometry) const;
  [[nodiscard]] int choose_parts(const Plan& plan, int split_blocks) const;
  [[nodiscard]] bool choose_occupancy(Plan& plan) const;

  Plan work_;
};

/// Whether this is the kind of call that the tuner measures.
inline bool is_plain(const Fitting& fitting) {
  return !fitting.has_element_options() && !fitting.problem.recipe.is_loss();
}

inline bool sums_side(const Problem& problem) {
  return problem.has(ops::side) && problem.recipe.is_backward();
}

}  // namespace softlight::cuda
