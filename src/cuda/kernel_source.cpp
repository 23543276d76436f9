#include "cuda/kernel_source.hpp"

#include <array>

#include "cuda/device/arguments.hpp"
#include "cuda/device/shared_layout.hpp"

namespace softlight::cuda {
namespace {

const char* schedule_name(const Plan& plan) {
  return std::array{"resident", "staged", "columns"}[static_cast<int>(plan.schedule)];
}

std::string literal(int value) { return std::to_string(value); }
std::string literal(bool value) { return value ? "true" : "false"; }
std::string literal(Type type) { return "Type{" + literal(static_cast<int>(type)) + "}"; }
std::string literal(Schedule schedule) {
  return "Schedule{" + literal(static_cast<int>(schedule)) + "}";
}
std::string literal(Staging runs) { return "Staging{" + literal(static_cast<int>(runs)) + "}"; }
std::string literal(ops::Dropout kind) {
  return "softlight::ops::Dropout{" + literal(static_cast<int>(kind)) + "}";
}
std::string literal(ops::Formula formula) {
  return "softlight::ops::Formula{" + literal(static_cast<int>(formula)) + "}";
}
std::string literal(ops::Stage stage) {
  return "softlight::ops::Stage{" + literal(static_cast<int>(stage)) + "}";
}
std::string literal(const ops::Recipe& recipe);

template <class Value, std::size_t count>
std::string literal(const Value (&values)[count]) {
  std::string text = "{";
  for (const Value& value : values) text += literal(value) + ", ";
  return text + "}";
}

template <class... Fields>
std::string braced(const Fields&... fields) {
  return "{" + ((literal(fields) + ", ") + ...) + "}";
}

std::string literal(const ops::Recipe& recipe) {
  const auto& [formula, writes_lse, greedy, weighs_scores, stage, soft, smooth, entropy,
               cross_entropy, z_loss, ends_rows] = recipe;
  return braced(formula, writes_lse, greedy, weighs_scores, stage, soft, smooth, entropy,
                cross_entropy, z_loss, ends_rows);
}

std::string literal(const Plan& plan) {
  // A structured binding, so that a field added to Plan cannot be left out of the source.
  const auto& [recipe, real, type, packed, repeated, staging, narrow, scaled, capped, quick_cap,
               chained, sinks, dropout, accumulate, row_axes, batch_axes, schedule, split, ragged,
               turning, by_lines, overwrites, vector, packs, parked, cluster, across, repeats,
               members, threads, min_blocks, parts] = plan;
  return braced(recipe, real, type, packed, repeated, staging, narrow, scaled, capped, quick_cap,
                chained, sinks, dropout, accumulate, row_axes, batch_axes, schedule, split, ragged,
                turning, by_lines, overwrites, vector, packs, parked, cluster, across, repeats,
                members, threads, min_blocks);
}

}  // namespace

std::string to_source(const Plan& plan) { return literal(plan); }

std::string to_string(const Plan& plan) {
  std::string text = schedule_name(plan);
  const auto mention = [&text](const char* name, int value, int usual) {
    if (value != usual) text += std::string(" ") + name + "=" + std::to_string(value);
  };
  for (const Staging runs :
       {Staging::slabs, Staging::loose_slabs, Staging::rows, Staging::positions}) {
    const std::array names{"", "", " by slabs", " by loose slabs", " by rows", " by positions"};
    if (plan.stages_by(runs)) text += names[static_cast<int>(runs)];
  }
  if (plan.ragged) text += " ragged";
  if (plan.by_lines) text += " by lines";
  if (plan.turning) text += " turning";
  if (plan.split) text += " split parts=" + std::to_string(plan.parts);
  mention("vector", plan.vector, 1);
  mention("members", plan.members, 0);
  mention("across", plan.across, 1);
  mention("cluster", plan.cluster, 1);
  mention("packs", plan.packs, 0);
  mention("parked", plan.parked, 0);
  mention("repeats", plan.repeats, 1);
  mention("threads", plan.threads, 0);
  mention("min_blocks", plan.min_blocks, 0);
  return text;
}

KernelSource kernel_source(const Plan& plan) {
  const std::string name =
      std::string("softlight_") + (plan.split ? "split_" : "") + schedule_name(plan);
  return {.name = name,
          .text =
              "#include \"cuda/device/kernel.cuh\"\n"
              "using namespace softlight::cuda;\n"
              "constexpr Plan plan" +
              literal(plan) + ";\nSOFTLIGHT_KERNEL(" + name + ", plan)\n",
          .threads = plan.threads,
          .shared_bytes = SharedLayout(plan).total,
          .cluster = plan.cluster,
          .min_blocks = plan.min_blocks,
          .starts_early = true};
}

KernelSource mask_kernel_source() {
  return {.name = "softlight_mask",
          .text =
              "#include \"cuda/device/dropout.cuh\"\n"
              "using namespace softlight::cuda;\n"
              "SOFTLIGHT_ENTRY(softlight_mask, mask_block_threads, MaskArguments, draw_mask)\n",
          .threads = mask_block_threads};
}

}  // namespace softlight::cuda
