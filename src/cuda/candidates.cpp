#include "cuda/candidates.hpp"

#include <algorithm>

#include "cuda/fitting.hpp"

namespace softlight::cuda {
namespace {

struct TeamSize {
  int threads;
  int cluster;
};

constexpr std::array<TeamSize, 8> team_sizes{
    {{1, 1}, {8, 1}, {32, 1}, {64, 1}, {512, 1}, {64, 2}, {128, 8}, {512, 16}}};

std::vector<Geometry> variations(Geometry geometry) {
  std::vector<Geometry> found{geometry};
  if (geometry.schedule == Schedule::staged) {
    geometry.repeats = 4;
    found.push_back(geometry);
    geometry.repeats = 1;
    geometry.kept = 0;
    found.push_back(geometry);
    return found;
  }
  for (const int kept : {0, 1}) {
    geometry.kept = kept;
    found.push_back(geometry);
  }
  geometry.tile_packs = 2;
  for (const int split_blocks : {0, 4}) {  // one part a row, and many
    geometry.split_blocks = split_blocks;
    geometry.kept = split_blocks == 0 ? 1 : max_packs;
    found.push_back(geometry);
  }
  return found;
}

}  // namespace

std::vector<Plan> legal_plans(const Problem& problem, const DeviceInfo& device) {
  const Fitting fitting(problem, device);
  const Packing& packing = fitting.packing;
  std::vector<Plan> plans;
  const auto offer = [&](Schedule schedule, int vector, int across) {
    for (const TeamSize& team : team_sizes) {
      const int members = std::max(1, team.threads / across);
      for (const Geometry& geometry : variations({.schedule = schedule,
                                                  .members = members,
                                                  .threads = 128,
                                                  .cluster = team.cluster,
                                                  .across = members == 1 ? 1 : across,
                                                  .vector = vector})) {
        const std::optional<Plan> plan = fitting.fit(geometry);
        if (plan && std::ranges::find(plans, *plan) == plans.end()) plans.push_back(*plan);
      }
    }
  };
  for (const int vector : {packing.in_phase_vector, packing.aligned_vector, 1}) {
    offer(Schedule::resident, vector, 1);
  }
  offer(Schedule::staged, 1, 1);
  for (const int vector : {packing.column_vector, 1}) {
    for (const int across : {4, warp_size}) offer(Schedule::columns, vector, across);
  }
  return plans;
}

}  // namespace softlight::cuda
