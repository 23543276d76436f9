#include "core/diagnostics.hpp"

#include <array>
#include <cstdio>
#include <filesystem>

#include "core/dtype.hpp"
#include "core/environment.hpp"

namespace softlight {
namespace {

constexpr std::array formula_names{"softmax",
                                   "log_softmax",
                                   "logsumexp",
                                   "softmax_grad_from_x",
                                   "log_softmax_grad_from_x",
                                   "logsumexp_grad",
                                   "softmax_grad_from_y",
                                   "log_softmax_grad_from_y",
                                   "sum",
                                   "loss",
                                   "loss_grad"};
static_assert(formula_names.size() == static_cast<int>(ops::Formula::loss_grad) + 1);

constexpr std::array operand_names{
    "source",      "grad",    "out",      "side",         "second_side", "bias",
    "second_bias", "mask",    "dropout",  "class_weight", "lse",         "grad_lse",
    "temperature", "sink",    "lengths",  "band",         "grad_sink",   "grad_temperature",
    "record",      "classes", "row_mask", "row_loss",     "row_entropy", "target_weight",
    "reduction"};
static_assert(operand_names.size() == ops::operand_count);

bool read_print_setting() {
  const std::string text = environment("SOFTLIGHT_PRINT_PLAN");
  if (text.empty() || text == "0" || text == "1") return text == "1";
  throw Error(ErrorKind::value, "SOFTLIGHT_PRINT_PLAN is \"" + text + "\"; 0 and 1 are allowed");
}

std::string read_dump_setting() {
  const std::string given = environment("SOFTLIGHT_DUMP_DIR");
  std::error_code failed;
  const std::filesystem::path path = std::filesystem::absolute(given, failed);
  return given.empty() || failed ? given : path.string();
}

}  // namespace

bool prints_plans() {
  static const bool prints = read_print_setting();
  return prints;
}

void print_plan(const std::string& device, const std::string& work, const std::string& plan) {
  static_cast<void>(
      std::fprintf(stderr, "softlight: %s: %s: %s\n", device.c_str(), work.c_str(), plan.c_str()));
}

std::string to_string(const ops::Recipe& recipe) {
  std::string name = formula_names[static_cast<int>(recipe.formula)];
  if (recipe.stage == ops::Stage::whole || recipe.is_loss()) return name;
  return name + (recipe.stage == ops::Stage::partial ? " (partial stage)" : " (finish stage)");
}

std::string to_string(const Problem& problem) {
  return to_string(problem, to_string(problem.recipe));
}

std::string to_string(const Problem& problem, const std::string& name) {
  std::string text =
      name + ", " + std::to_string(problem.rows) + " x " + std::to_string(problem.width);
  if (problem.turns.size > 1) text += " in " + std::to_string(problem.turns.size) + " turns";
  text.append(", ").append(name_of(problem.real)).append(" arithmetic,");
  for (int operand = 0; operand < ops::operand_count; ++operand) {
    const Buffer& buffer = problem.buffers[operand];
    if (!buffer.present) continue;
    text.append(" ").append(operand_names[operand]);
    if (buffer.data != nullptr) text.append("=").append(name_of(buffer.dtype));
  }
  return text;
}

std::string describe_total(std::int64_t groups) {
  return "total of " + std::to_string(groups) + " groups";
}

const std::string& dump_folder() {
  // Never destroyed: other threads may still be compiling while the process exits.
  static const std::string& folder = *new std::string(read_dump_setting());
  return folder;
}

}  // namespace softlight
