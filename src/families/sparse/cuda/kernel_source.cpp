#include "families/sparse/cuda/kernel_source.hpp"

#include <array>
#include <string>

#include "core/diagnostics.hpp"

namespace softlight::cuda::segmented {
namespace {

struct Definition {
  const char* function;
  const char* header;
  const char* arguments;
};

/// In the order of Step.
constexpr auto definitions = std::to_array<Definition>({
    {"clear", "offsets", "Clear"},         {"mark_offsets", "offsets", "Offset"},
    {"check_order", "order", "Order"},     {"segments", "segments", "Segment"},
    {"merge_carries", "carries", "Merge"}, {"finish_carries", "carries", "Finish"},
    {"scatter", "scatter", "Scatter"},     {"count_buckets", "buckets", "Bucket"},
    {"fill_buckets", "buckets", "Bucket"}, {"bucket_peaks", "pieces", "Bucket"},
    {"bucket_sums", "pieces", "Bucket"},   {"pack_keys", "groups", "Pack"},
    {"count_digits", "radix", "Digit"},    {"scan_rows", "scan", "Scan"},
    {"move_digits", "radix", "Digit"},     {"mark_groups", "groups", "Mark"},
    {"count_groups", "groups", "List"},    {"list_groups", "groups", "List"},
    {"match", "lookup", "Match"},          {"gather", "lookup", "Gather"},
});
static_assert(definitions.size() == static_cast<int>(Step::gather) + 1);

/// Each field becomes a number, cast to its type.
template <class... Fields>
std::string braced(const char* type, Fields... fields) {
  return ((type + ("{" + std::to_string(static_cast<int>(fields)) + "}, ")) + ...);
}

std::string literal(const Plan& plan) {
  // Structured bindings, so that a new field cannot be left out of the source.
  const auto& [step, recipe, real, type, key, order, width, run, words, warps, min_blocks] = plan;
  const auto& [source, grad, out] = type;
  return "{" + braced("Step", step) + "{.formula = " + braced("ops::Formula", recipe.formula) +
         ".greedy = " + braced("bool", recipe.greedy) + "}, " + braced("Type", real) + "{" +
         braced("Type", source, grad, out) + "}, " + braced("Type", key, order) +
         braced("int", width, run, words, warps, min_blocks) + "}";
}

}  // namespace

std::string work_of(const Plan& plan) {
  const std::string step =
      std::string("sparse ") + definitions[static_cast<int>(plan.step)].function;
  const bool has_formula = plan.has(ops::source) && plan.step < Step::pack_keys;
  return has_formula ? step + ", " + softlight::to_string(plan.recipe) : step;
}

std::string to_string(const Plan& plan) {
  return "width=" + std::to_string(plan.width) + " run=" + std::to_string(plan.run) +
         " threads=" + std::to_string(plan.threads()) +
         " min_blocks=" + std::to_string(plan.min_blocks);
}

KernelSource kernel_source(const Plan& plan) {
  const auto [function, header, arguments] = definitions[static_cast<int>(plan.step)];
  const std::string name = std::string("softlight_") + function;
  return {.name = name,
          .text = std::string("#include \"families/sparse/device/") + header +
                  ".cuh\"\n"
                  "namespace softlight::cuda::segmented {\n"
                  "constexpr Plan plan" +
                  literal(plan) + ";\nSOFTLIGHT_ENTRY(" + name + ", plan.threads(), Conditional<" +
                  arguments + "Arguments>, in_turn<" + function + "<plan>>)\n}\n",
          .threads = plan.threads(),
          .shared_bytes = SharedParts(plan).total,
          .min_blocks = plan.min_blocks,
          .starts_early = true};
}

}  // namespace softlight::cuda::segmented
