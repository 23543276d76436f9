// What the tuner tries. A contest settles one entry of the tuning. Each entrant is a candidate
// value for that entry, and is timed on the contest's workloads.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/tuning.hpp"
#include "workload.hpp"

namespace softlight::tune {

using Entrant = std::function<void(cuda::Tuning&)>;

struct Contest {
  std::string name;
  std::vector<Workload> workloads;
  std::vector<Entrant> entrants;  // the first changes nothing
  /// A change to the tuning that holds during this contest only.
  std::function<void(cuda::Tuning&)> setting = [](cuda::Tuning&) {};
};

/// The geometry tables.
std::vector<Contest> table_contests(const cuda::DeviceInfo& device);

/// The thresholds, which depend on the tables.
std::vector<Contest> threshold_contests();

}  // namespace softlight::tune
