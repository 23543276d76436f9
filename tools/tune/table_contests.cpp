// The contests that settle a geometry for each schedule and octave.
#include <algorithm>

#include "contests.hpp"
#include "core/dtype.hpp"
#include "work_class.hpp"

namespace softlight::tune {
namespace {

using cuda::ClassTuning;
using cuda::Geometry;
using cuda::max_packs;
using cuda::Schedule;
using cuda::Tuning;

/// Calls `offer` with each way to deal out `threads` threads as blocks of a cluster.
template <class Offer>
void for_each_cluster(Geometry geometry, int threads, const cuda::DeviceInfo& device,
                      const Offer& offer) {
  for (int cluster = 1; cluster <= device.max_cluster; cluster *= 2) {
    const int team = threads / cluster;
    if (team < geometry.across || team > (cluster == 1 ? 1024 : 512)) continue;
    if (cluster > 1 && team < 128) continue;
    geometry.cluster = cluster;
    geometry.members = team / geometry.across;
    offer(geometry);
  }
}

Contest resident_contest(const WorkClass& work, int octave, const cuda::DeviceInfo& device) {
  const int top = 1 << octave;
  Contest contest = work.contest("resident " + std::to_string(octave));
  // Softmax at the octave's top, and log-softmax near its bottom, at an odd width for long rows.
  contest.workloads = {work.workload(false, std::int64_t{top} * work.vector()),
                       work.workload(true, (top / 2 + top / 16 + 1) * work.vector() + (top > 64))};
  if (top > 1024)
    contest.workloads.push_back(work.workload(false, top / 16 * 13 * work.vector() + 1));

  const auto offer = [&](const Geometry& geometry) {
    // A cluster's exchange pays off only if a single block would hold a lot.
    if (geometry.cluster > 1 && top * work.inputs() / geometry.cluster < 1024) return;
    contest.entrants.emplace_back(
        [=](Tuning& tuning) { work.of(tuning).resident[octave] = geometry; });
  };
  for (int packs = 1; packs <= std::min(top, max_packs); packs *= 2) {
    const int elements = packs * work.vector() * work.inputs();
    if (elements <= 64 && (packs >= 4 || top <= 2048)) {
      for_each_cluster({}, top / packs, device, offer);
      if (top / packs < 256) for_each_cluster({.threads = 256}, top / packs, device, offer);
    }
    if (packs >= 4 && top >= 256 && (packs <= 16 || top > 4096)) {
      for_each_cluster({.kept = 0}, top / packs, device, offer);
    }
    if (packs >= 8 && top * work.inputs() >= 32768) {
      for_each_cluster({.kept = 32 / work.vector() / work.inputs()}, top / packs, device, offer);
    }
  }
  return contest;
}

Contest staged_contest(const WorkClass& work, int octave) {
  const int top = 1 << octave;
  Contest contest = work.contest("staged " + std::to_string(octave));
  contest.workloads = {work.workload(false, top <= 2 ? top : top - 1),
                       work.workload(true, top / 2 + top / 8 + 1)};
  for (int packs = std::min(top, 8); packs <= std::min(top, max_packs); packs *= 2) {
    for (const int elements : {16, 32}) {
      const Geometry geometry{.schedule = Schedule::staged,
                              .members = top / packs,
                              .repeats = top / packs > 32 ? 1 : std::max(1, elements / packs)};
      contest.entrants.emplace_back(
          [=](Tuning& tuning) { work.of(tuning).staged[octave] = geometry; });
    }
  }
  return contest;
}

/// Odd rows too long for `staged_contest`.
Contest invariant_contest(const WorkClass& work, int octave, const cuda::DeviceInfo& device) {
  const int top = 1 << octave;
  Contest contest = work.contest("staged " + std::to_string(octave));
  contest.workloads = {work.workload(false, top - 1), work.workload(true, top / 2 + top / 8 + 1)};
  for (Workload& workload : contest.workloads) workload.batch_invariant = true;
  const auto offer = [&](const Geometry& geometry) {
    if (geometry.cluster > 1 && top / geometry.cluster < 4096) return;
    contest.entrants.emplace_back(
        [=](Tuning& tuning) { work.of(tuning).staged[octave] = geometry; });
  };
  for (const int packs : {32, 64}) {
    for_each_cluster({.schedule = Schedule::staged, .kept = 0}, top / packs, device, offer);
    if (work.dtype == DType::f32) for_each_cluster({.kept = 8}, top / packs, device, offer);
  }
  for_each_cluster({.schedule = Schedule::staged}, top / max_packs, device, offer);
  return contest;
}

Contest columns_contest(const WorkClass& work, int octave, const cuda::DeviceInfo& device) {
  const int top = 1 << octave;
  Contest contest = work.contest("columns " + std::to_string(octave));
  contest.workloads = {work.workload(false, top, 2048),
                       work.workload(true, top / 2 + top / 8 + 1, 320)};
  const auto offer = [&](const Geometry& geometry) {
    const int block_bytes =
        top / geometry.cluster * geometry.across * cuda::pack_bytes * work.inputs();
    if (geometry.cluster > 1 && (block_bytes < 32768 || geometry.members * geometry.across > 256))
      return;
    contest.entrants.emplace_back(
        [=](Tuning& tuning) { work.of(tuning).columns[octave] = geometry; });
  };
  for (const int across : {top > 1024 ? 4 : 16, 8}) {
    Geometry geometry{.schedule = Schedule::columns, .across = across, .vector = work.vector()};
    for (int packs = std::min(top, 4); packs <= std::min(top, 16); packs *= 2) {
      geometry.kept = packs * work.vector() * work.inputs() <= 32 ? max_packs : 0;
      for_each_cluster(geometry, top / packs * across, device, offer);
    }
  }
  return contest;
}

Contest split_contest(const WorkClass& work, Schedule schedule) {
  const bool columns = schedule == Schedule::columns;
  Contest contest = work.contest(columns ? "split columns" : "split rows");
  const std::int64_t elements = array_bytes / size_of(work.dtype);
  contest.workloads = {work.workload(false, elements), work.workload(true, elements / 24 + 1)};
  if (columns) {
    contest.workloads = {work.workload(false, elements / 16, 16), work.workload(true, 100000, 320)};
  }
  for (const int threads : {256, 512}) {
    for (const int tile_packs : {2, 4, 8}) {
      for (const int blocks : {1024 / threads, 2048 / threads}) {
        const Geometry geometry{.schedule = schedule,
                                .members = threads / (columns ? 8 : 1),
                                .kept = tile_packs == 8 ? 0 : max_packs,
                                .across = columns ? 8 : 1,
                                .vector = work.vector(),
                                .tile_packs = tile_packs,
                                .split_blocks = blocks};
        contest.entrants.emplace_back([=](Tuning& tuning) {
          (columns ? work.of(tuning).split_columns : work.of(tuning).split_rows) = geometry;
        });
      }
    }
  }
  return contest;
}

Contest one_pass_contest(const WorkClass& work, bool finishes) {
  Contest contest = work.contest(finishes ? "finish" : "summary");
  for (const std::int64_t width : {33000, 70001, 200000}) {
    const Mix mix = width % 2 == 0 && !work.backward ? Mix::entropy : Mix::loss;
    contest.workloads.push_back({.dtype = work.dtype,
                                 .backward = work.backward,
                                 .width = width,
                                 .mix = finishes ? Mix::loss_grad : mix});
  }
  for (const int threads : {64, 128, 256}) {
    for (const int tile_packs : {2, 4, 8, 16}) {
      for (const int kept : {0, max_packs}) {
        if (kept == 0 ? finishes || tile_packs < 4 : tile_packs > 8) continue;
        for (const int blocks : finishes ? std::array{1, 2, 4} : std::array{8, 32, 96}) {
          const Geometry geometry{.members = threads,
                                  .kept = kept,
                                  .vector = work.vector(),
                                  .tile_packs = tile_packs,
                                  .split_blocks = blocks};
          contest.entrants.emplace_back([=](Tuning& tuning) {
            (finishes ? work.of(tuning).finish : work.of(tuning).summary) = geometry;
          });
        }
      }
    }
  }
  return contest;
}

}  // namespace

std::vector<Contest> table_contests(const cuda::DeviceInfo& device) {
  std::vector<Contest> contests;
  const ClassTuning sizes{};
  for (const WorkClass& work : work_classes) {
    for (int octave = 0; octave < std::ssize(sizes.resident); ++octave) {
      contests.push_back(resident_contest(work, octave, device));
    }
    for (int octave = 0; octave < std::ssize(sizes.staged); ++octave) {
      constexpr int last_short_octave = 12;
      contests.push_back(octave <= last_short_octave ? staged_contest(work, octave)
                                                     : invariant_contest(work, octave, device));
    }
    // A row of one element has no axis to run down.
    for (int octave = 1; octave < std::ssize(sizes.columns); ++octave) {
      contests.push_back(columns_contest(work, octave, device));
    }
    contests.push_back(split_contest(work, Schedule::resident));
    contests.push_back(split_contest(work, Schedule::columns));
    for (const bool finishes : {false, true}) contests.push_back(one_pass_contest(work, finishes));
  }
  // Each table's own workloads must reach it, whatever the thresholds are.
  for (Contest& contest : contests) {
    contest.setting = [staged = contest.name.starts_with("staged")](Tuning& tuning) {
      for (const WorkClass& work : work_classes)
        work.of(tuning).staged_up_to = staged ? 1 << 20 : 0;
    };
  }
  return contests;
}

}  // namespace softlight::tune
