#include "families/loss/rows.hpp"

#include "core/integers.hpp"
#include "core/maths/row_loss.hpp"
#include "cuda/runner.hpp"
#include "cuda/staging.hpp"
#include "families/loss/device/arguments.hpp"

namespace softlight::cuda {
namespace {

using Terms = ops::LossTerms<double>;

struct LossKernel {
  enum class Kind : std::uint16_t { forward, backward, total };

  Kind kind;
  std::uint16_t members = 0;  // that share a row's picks
};

KernelSource source_of(LossKernel kernel) {
  const bool is_total = kernel.kind == LossKernel::Kind::total;
  const std::string body =
      std::array{"loss_forward", "loss_backward", "loss_total"}.at(static_cast<int>(kernel.kind));
  const std::string call =
      is_total ? "TotalArguments, " + body
               : "LossArguments, " + body + "<" + std::to_string(kernel.members) + ">";
  return {.name = "softlight_" + body,
          .text =
              "#include \"families/loss/device/rows.cuh\"\n"
              "using namespace softlight::cuda;\n"
              "SOFTLIGHT_ENTRY(softlight_" +
              body + ", loss_threads, " + call + ")\n",
          .threads = loss_threads,
          .shared_bytes = loss_shared_bytes,
          .starts_early = true};
}

const Kernel& kernel_of(LossKernel key, Registry& registry) {
  return registry.kernel(key, [key] { return source_of(key); });
}

/// That add up `groups`. If there are several, one more launch adds up theirs.
int count_adding_blocks(std::int64_t groups, const DeviceInfo& device) {
  constexpr std::int64_t block_groups = ops::LossRows::most_groups;
  if (groups <= 2 * block_groups) return 1;
  return static_cast<int>(
      std::min({ceil_divide(groups, block_groups), block_groups, device.max_grid}));
}

void add_groups(TotalArguments arguments, Registry& registry, void* stream) {
  const Kernel& kernel = kernel_of({LossKernel::Kind::total}, registry);
  registry.report([&] {
    return std::pair(describe_total(arguments.groups),
                     "blocks=" + std::to_string(arguments.blocks));
  });
  kernel.launch(arguments.blocks, &arguments, stream);
  if (arguments.blocks == 1) return;
  arguments = {arguments.total, arguments.sums, arguments.blocks, nullptr, 1};
  kernel.launch(1, &arguments, stream);
}

}  // namespace

void run(const ops::LossRows& job, Registry& registry, void* stream) {
  const std::int64_t picks = job.picks.count;
  const std::uint16_t members = picks <= 8 ? 1 : picks <= loss_threads ? warp_size : loss_threads;
  const auto kind =
      job.recipe.is_backward() ? LossKernel::Kind::backward : LossKernel::Kind::forward;
  const auto blocks =
      static_cast<int>(std::min(count_groups(job.rows * members), registry.device().max_grid));
  registry.report(
      [&] { return std::pair(softlight::to_string(job), "blocks=" + std::to_string(blocks)); });
  const LossArguments arguments{job, blocks};
  kernel_of({kind, members}, registry).launch(blocks, &arguments, stream);
  if (job.group_sums.data == nullptr) return;
  add_groups({job.total, job.group_sums.data, blocks, nullptr, 1}, registry, stream);
}

void run(SummingPass step, const Plan& plan, Runner& runner, void* stream, Scratch scratch) {
  const std::int64_t groups = row_groups(step.pass, plan);
  const int blocks = count_adding_blocks(groups, runner.device());
  auto* terms = static_cast<char*>(scratch.take(groups, sizeof(Terms)));
  auto* sums = static_cast<char*>(scratch.take(blocks > 1 ? blocks : 0, sizeof(Terms)));
  step.pass.buffers[ops::reduction].data = terms;
  runner.run(step.pass, plan, stream, scratch);
  if (scratch.is_dry()) return;
  add_groups({step.total, terms, groups, sums, blocks}, runner.registry(), stream);
}

}  // namespace softlight::cuda
