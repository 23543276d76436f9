#include "families/loss/rows.hpp"
#include "cuda/registry.hpp"
#include "families/loss/device/arguments.hpp"

namespace softlight::cuda {
namespace {

enum class LossKernel : std::uint8_t { forward, backward };

KernelSource source_of(LossKernel kernel) {
  const std::string body = kernel == LossKernel::forward ? "loss_forward" : "loss_backward";
  return {.name = "softlight_" + body,
          .text =
              "#include \"families/loss/device/rows.cuh\"\n"
              "using namespace softlight::cuda;\n"
              "SOFTLIGHT_ENTRY(softlight_" +
              body + ", loss_threads, LossArguments, " + body + ")\n",
          .threads = loss_threads,
          .shared_bytes = loss_shared_bytes,
          .starts_early = true};
}

}  // namespace

void run(const ops::LossRows& job, Registry& registry, void* stream) {
  const LossKernel key = job.backward ? LossKernel::backward : LossKernel::forward;
  const Kernel& kernel = registry.kernel(key, [key] { return source_of(key); });
  const auto groups = static_cast<int>(std::min(count_groups(job), registry.device().max_grid));
  registry.report(
      [&] { return std::pair(softlight::to_string(job), "blocks=" + std::to_string(groups)); });
  LossArguments arguments{job, groups, false};
  kernel.launch(groups, &arguments, stream);
  if (job.group_sums.data == nullptr || groups == 1) return;
  arguments.adds_groups = true;
  kernel.launch(1, &arguments, stream);
}

}  // namespace softlight::cuda
