// Runs contests on GPU 0.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "contests.hpp"
#include "cuda/runner.hpp"
#include "stopwatch.hpp"

namespace softlight::tune {

class Judge {
 public:
  /// Every measurement goes to `log` as a line of tab-separated values.
  explicit Judge(std::ostream& log);

  [[nodiscard]] const cuda::DeviceInfo& device() const { return runner_.device(); }

  /// Puts each winner into `tuning`, and its speeds, as shares of a copy's, into `notes`.
  void settle(const std::vector<Contest>& contests, cuda::Tuning& tuning,
              std::map<std::string, std::string>& notes);

 private:
  /// A plan for each entrant and workload.
  using Plans = std::vector<std::vector<cuda::Plan>>;

  [[nodiscard]] Plans plan(const Contest& contest, const cuda::Tuning& tuning) const;
  [[nodiscard]] Memory memory(const Workload& workload) const;
  double share(const Workload& workload, const cuda::Plan& plan);

  std::ostream& log_;
  Stopwatch stopwatch_;
  cuda::Runner runner_;
  std::array<Memory, 2> memory_;  // bf16, f32
  Context context_;
  double copy_bytes_per_microsecond_ = 0;
  std::map<std::string, double> shares_;  // entrants often come to the same plan
};

}  // namespace softlight::tune
