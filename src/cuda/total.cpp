#include "cuda/total.hpp"

#include <algorithm>

#include "core/integers.hpp"

namespace softlight::cuda {
namespace {

struct TotalKernel {
  char unused = 0;
};

KernelSource total_source() {
  return {.name = "softlight_loss_total",
          .text =
              "#include \"cuda/device/total.cuh\"\n"
              "using namespace softlight::cuda;\n"
              "SOFTLIGHT_ENTRY(softlight_loss_total, loss_threads, TotalArguments, loss_total)\n",
          .threads = loss_threads,
          .shared_bytes = loss_shared_bytes,
          .starts_early = true};
}

/// The blocks that add up `groups`. If there are several, one more launch adds up their sums.
int count_adding_blocks(std::int64_t groups, const DeviceInfo& device) {
  constexpr std::int64_t block_groups = 1024;
  if (groups <= 2 * block_groups) return 1;
  return static_cast<int>(
      std::min({ceil_divide(groups, block_groups), block_groups, device.max_grid}));
}

}  // namespace

TotalArguments plan_total(const ops::LossTotal& total, std::int64_t groups,
                          const DeviceInfo& device, Scratch& scratch) {
  using Terms = ops::LossTerms<double>;
  const int blocks = count_adding_blocks(groups, device);
  auto* terms = static_cast<char*>(scratch.take(groups, sizeof(Terms)));
  auto* sums = static_cast<char*>(scratch.take(blocks > 1 ? blocks : 0, sizeof(Terms)));
  return {total, terms, groups, sums, blocks};
}

void add_groups(TotalArguments arguments, Registry& registry, void* stream) {
  const Kernel& kernel = registry.kernel(TotalKernel{}, total_source);
  registry.report([&] {
    return std::pair(describe_total(arguments.groups),
                     "blocks=" + std::to_string(arguments.blocks));
  });
  kernel.launch(arguments.blocks, &arguments, stream);
  if (arguments.blocks == 1) return;
  arguments = {arguments.total, arguments.sums, arguments.blocks, nullptr, 1};
  kernel.launch(1, &arguments, stream);
}

}  // namespace softlight::cuda
