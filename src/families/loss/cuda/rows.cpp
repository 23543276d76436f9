#include "families/loss/rows.hpp"

#include "cuda/runner.hpp"
#include "cuda/staging.hpp"
#include "cuda/total.hpp"
#include "families/loss/device/arguments.hpp"

namespace softlight::cuda {
namespace {

struct RowsKernel {
  std::uint16_t is_backward;
  std::uint16_t members;  // the threads that share a row's picks
};

KernelSource source_of(RowsKernel kernel) {
  const std::string body = kernel.is_backward == 0 ? "loss_forward" : "loss_backward";
  return {.name = "softlight_" + body,
          .text =
              "#include \"families/loss/device/rows.cuh\"\n"
              "using namespace softlight::cuda;\n"
              "SOFTLIGHT_ENTRY(softlight_" +
              body + ", loss_threads, LossArguments, " + body + "<" +
              std::to_string(kernel.members) + ">)\n",
          .threads = loss_threads,
          .shared_bytes = loss_shared_bytes,
          .starts_early = true};
}

}  // namespace

void run(const ops::LossRows& job, Registry& registry, void* stream) {
  const std::int64_t picks = job.picks.count;
  const std::uint16_t members = picks <= 8 ? 1 : picks <= loss_threads ? warp_size : loss_threads;
  const RowsKernel key{job.recipe.is_backward(), members};
  const auto blocks =
      static_cast<int>(std::min(count_groups(job.rows * members), registry.device().max_grid));
  registry.report(
      [&] { return std::pair(softlight::to_string(job), "blocks=" + std::to_string(blocks)); });
  const LossArguments arguments{job, blocks};
  registry.kernel(key, [key] { return source_of(key); }).launch(blocks, &arguments, stream);
  if (job.group_sums.data == nullptr) return;
  add_groups({job.total, job.group_sums.data, blocks, nullptr, 1}, registry, stream);
}

void run(SummingPass step, const Plan& plan, Runner& runner, void* stream, Scratch scratch) {
  const TotalArguments total =
      plan_total(step.total, row_groups(step.pass, plan), runner.device(), scratch);
  step.pass.buffers[ops::reduction].data = total.terms;
  runner.run(step.pass, plan, stream, scratch);
  if (!scratch.is_dry()) add_groups(total, runner.registry(), stream);
}

}  // namespace softlight::cuda
