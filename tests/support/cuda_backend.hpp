// An Accelerator as a Backend, with the planner's plans or forced ones.
#pragma once

#include <functional>
#include <memory>

#include "cuda/runner.hpp"
#include "support/accelerator.hpp"
#include "support/backend.hpp"

namespace softlight::test {

/// Picks a plan for a problem, or returns nothing if it has none.
using PlanChooser =
    std::function<std::optional<cuda::Plan>(const Problem&, const cuda::DeviceInfo&)>;

class CudaBackend : public Backend {
 public:
  /// With neither a chooser nor a device, calls on a real GPU go through the public API. `device`
  /// makes the accelerator pose as a smaller GPU, and any kernel beyond its limits throws.
  explicit CudaBackend(Accelerator& accelerator, PlanChooser chooser = {},
                       const std::optional<cuda::DeviceInfo>& device = std::nullopt);

  std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) override;
  /// The same for arrays that are on the accelerator already, within `regions`.
  std::optional<std::string> launch(const Arguments& arguments, Accelerator::Regions regions);
  /// `dropout_mask`, for arrays on the accelerator.
  void draw_mask(const Shape& shape, double dropout, const Seed& seed, const View& out);

 private:
  Accelerator& accelerator_;
  PlanChooser chooser_;
  bool uses_public_api_;
  std::unique_ptr<cuda::Gpu> gpu_;
  cuda::Runner runner_;
};

}  // namespace softlight::test
