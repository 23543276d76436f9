#include "support/cuda_backend.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/dropout.hpp"
#include "cuda/kernel_source.hpp"
#include "cuda/planner.hpp"
#include "support/mirror.hpp"
#include "support/passes.hpp"

namespace softlight::test {
namespace {

void require(bool holds, const char* complaint) {
  if (!holds) throw std::logic_error(complaint);
}

class LimitedKernel : public cuda::Kernel {
 public:
  LimitedKernel(std::unique_ptr<cuda::Kernel> kernel, std::int64_t max_grid)
      : kernel_(std::move(kernel)), max_grid_(max_grid) {}
  void launch(std::int64_t blocks, const void* arguments, void* stream) const override {
    require(blocks <= max_grid_, "the grid is too large for the device");
    kernel_->launch(blocks, arguments, stream);
  }

 private:
  std::unique_ptr<cuda::Kernel> kernel_;
  std::int64_t max_grid_;
};

class LimitedGpu : public cuda::Gpu {
 public:
  LimitedGpu(cuda::Gpu& gpu, const cuda::DeviceInfo& limits) : gpu_(gpu), limits_(limits) {}
  [[nodiscard]] const cuda::DeviceInfo& info() const override { return limits_; }
  std::unique_ptr<cuda::Kernel> load(const cuda::KernelSource& source) override {
    require(source.shared_bytes <= limits_.shared_per_block, "too much shared memory");
    require(source.cluster <= limits_.max_cluster, "the cluster is too large for the device");
    return std::make_unique<LimitedKernel>(gpu_.load(source), limits_.max_grid);
  }

 private:
  cuda::Gpu& gpu_;
  cuda::DeviceInfo limits_;
};

}  // namespace

CudaBackend::CudaBackend(Accelerator& accelerator, PlanChooser chooser,
                         const std::optional<cuda::DeviceInfo>& device)
    : accelerator_(accelerator),
      chooser_(std::move(chooser)),
      uses_public_api_(accelerator.is_real() && !chooser_ && !device),
      gpu_(std::make_unique<LimitedGpu>(accelerator.gpu(),
                                        device.value_or(accelerator.gpu().info()))),
      runner_(*gpu_) {}

std::optional<std::string> CudaBackend::run(const DenseCall& call, HostArrays& arrays) {
  std::vector<Mirror> mirrors;
  std::map<Role, View> views;
  Accelerator::Regions regions;
  for (auto& [role, array] : arrays) {
    views.emplace(role, mirrors.emplace_back(accelerator_, array).view());
    regions.push_back(mirrors.back().region());
  }
  std::optional<std::string> route = launch(make_arguments(call, views), regions);
  for (const Mirror& mirror : mirrors) mirror.fetch();
  return route;
}

std::optional<std::string> CudaBackend::launch(const Arguments& arguments,
                                               Accelerator::Regions regions) {
  const auto& [operation, arrays, options, turns] = arguments;
  const Passes passes(arguments);
  Context context{.device = Device::cuda()};
  HostArray scratch = make_scratch(passes.scratch_bytes());
  const Mirror scratch_mirror(accelerator_, scratch);
  const std::vector<Problem> problems = passes.problems(scratch_mirror.view().data);
  if (problems.empty()) {
    if (accelerator_.is_real() || !SummedGradients::are_needed(options)) {
      softlight::run(operation, arrays, options, context);
    }
    return "no plan";
  }

  std::vector<cuda::Plan> plans;
  std::string route;
  std::size_t size = 0;
  for (const Problem& problem : problems) {
    std::optional<cuda::Plan> plan = chooser_ ? chooser_(problem, gpu_->info()) : std::nullopt;
    // The later steps have other shapes, which the chooser may have no plan for.
    if (chooser_ && !plan && plans.empty()) return std::nullopt;
    plans.push_back(plan ? *plan : cuda::make_plan(problem, gpu_->info()));
    route += (route.empty() ? "" : "\nthen ") + cuda::to_string(plans.back());
    size = std::max(size, cuda::Runner::workspace_size(problem, plans.back()));
  }

  // Exactly as much as was asked for.
  if (uses_public_api_) size = workspace_size(operation, arrays, options, context);
  HostArray workspace = make_scratch(size);
  const Mirror mirror(accelerator_, workspace);
  if (size > 0) context.workspace = {mirror.view().data, size};
  regions.push_back(mirror.region());
  regions.push_back(scratch_mirror.region());
  accelerator_.confine(regions);
  try {
    if (uses_public_api_) {
      softlight::run(operation, arrays, options, context);
    } else {
      for (std::size_t step = 0; step < plans.size(); ++step) {
        runner_.run(problems[step], plans[step], context);
      }
    }
    mirror.fetch();
    scratch_mirror.fetch();
    require(workspace.guards_intact() && scratch.guards_intact(),
            "bytes beside the workspace were written");
  } catch (const std::exception& error) {
    throw std::runtime_error(error.what() + ("\non " + route));
  }
  return route;
}

void CudaBackend::draw_mask(const Shape& shape, double dropout, const Seed& seed, const View& out) {
  const Context context{.device = Device::cuda()};
  if (uses_public_api_ || count_of(shape) == 0) {
    dropout_mask(Dims(shape), dropout, seed, out, context);
  } else {
    runner_.draw_mask(make_mask_problem(Dims(shape), dropout, seed, out), context);
  }
}

}  // namespace softlight::test
