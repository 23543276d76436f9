// Runs planned problems on one GPU.
#pragma once

#include <cstddef>

#include "core/dropout.hpp"
#include "core/problem.hpp"
#include "core/workspace.hpp"
#include "cuda/device/arguments.hpp"
#include "cuda/device/plan.hpp"
#include "cuda/gpu.hpp"
#include "cuda/registry.hpp"

namespace softlight::cuda {

/// An empty list of row or batch axes holds one of size 1, and the turns are one more.
using HostArguments = Arguments<max_rank + 2>;

Divider make_divider(std::int64_t divisor);

template <template <class> class Four>
Four<float> narrow(const Four<double>& numbers) {
  const auto& [first, second, third, fourth] = numbers;
  return {static_cast<float>(first), static_cast<float>(second), static_cast<float>(third),
          static_cast<float>(fourth)};
}

/// Fills in all that does not depend on the launch.
void describe(const Problem& problem, const Plan& plan, HostArguments& arguments);

/// Launches `blocks`, in several grids if the device needs that. `rows` is `arguments`, or a member
/// of it.
void launch_in_grids(const Kernel& kernel, std::int64_t blocks, int cluster,
                     const DeviceInfo& device, const void* arguments, HostArguments& rows,
                     void* stream);

class Runner {
 public:
  explicit Runner(Gpu& gpu) : device_(gpu.info()), registry_(gpu) {}

  [[nodiscard]] const DeviceInfo& device() const { return device_; }
  [[nodiscard]] Registry& registry() { return registry_; }

  /// `plan` must have been made for this problem. Safe from any thread.
  void run(const Problem& problem, const Plan& plan, const Context& context);
  /// The same, as one step of a larger call. A dry run only takes the workspace.
  void run(const Problem& problem, const Plan& plan, void* stream, Scratch scratch);

  static std::size_t workspace_size(const Problem& problem, const Plan& plan);

  void draw_mask(const MaskProblem& problem, const Context& context);

 private:
  void launch(const Problem& problem, const Plan& plan, void* workspace, void* stream);

  const DeviceInfo& device_;
  Registry registry_;
};

}  // namespace softlight::cuda
