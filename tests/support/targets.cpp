#include "support/targets.hpp"

#include <algorithm>
#include <array>

#include "cuda/candidates.hpp"
#include "support/random.hpp"

namespace softlight::test {
namespace {

/// Keeps the plans that pass, unless none does.
template <class Test>
void prefer(std::vector<cuda::Plan>& plans, const Test& passes) {
  if (std::ranges::none_of(plans, passes)) return;
  std::erase_if(plans, [&](const cuda::Plan& plan) { return !passes(plan); });
}

std::uint64_t work_of(const cuda::Plan& plan) {
  auto work = static_cast<std::uint64_t>(plan.recipe.formula);
  for (const cuda::Type type : plan.type) work = work * 5 + static_cast<int>(type);
  for (const bool flag : {plan.recipe.greedy, plan.scaled, plan.accumulate}) {
    work = work * 2 + (flag ? 1 : 0);
  }
  return work;
}

}  // namespace

const char* name_of(Family family) {
  return std::array{"resident", "cluster", "staged", "split", "columns", "split_columns"}.at(
      static_cast<int>(family));
}

Family family_of(const cuda::Plan& plan) {
  if (plan.schedule == cuda::Schedule::staged) return Family::staged;
  if (plan.schedule == cuda::Schedule::columns) {
    return plan.split ? Family::split_columns : Family::columns;
  }
  if (plan.split) return Family::split;
  return plan.cluster > 1 ? Family::cluster : Family::resident;
}

PlanChooser chooser_of(Family family) {
  return [family](const Problem& problem,
                  const cuda::DeviceInfo& device) -> std::optional<cuda::Plan> {
    std::vector<cuda::Plan> plans = cuda::legal_plans(problem, device);
    std::erase_if(plans, [&](const cuda::Plan& plan) { return family_of(plan) != family; });
    if (plans.empty()) return std::nullopt;
    // A row should reach most of its threads, and cross the seams of a split.
    prefer(plans, [&](const cuda::Plan& plan) {
      return plan.split ? plan.tile() < problem.width
                        : plan.step() * plan.cluster < 3 * problem.width;
    });
    // Many threads are slow to emulate, and many packs slow to compile.
    prefer(plans, [](const cuda::Plan& plan) { return plan.team_threads() * plan.cluster <= 128; });
    prefer(plans, [](const cuda::Plan& plan) { return plan.packs <= 8; });
    // Whole packs are what the planner uses wherever it can.
    Random random(work_of(plans[0]) * family_count + static_cast<int>(family));
    if (!random.one_in(4)) prefer(plans, [](const cuda::Plan& plan) { return plan.vector > 1; });
    return random.pick(plans);
  };
}

bool needs_more_effort(const Target& target, std::string_view test) {
  if (target.machine != Machine::emulation || !target.family || effort() > 1) return false;
  return (test.substr(0, test.find('/')).size() + static_cast<int>(*target.family)) % 3 != 0;
}

std::vector<Target> accelerated_targets() {
  return {{"emulated", Machine::emulation}, {"gpu", Machine::gpu}};
}

std::vector<Target> family_targets() {
  std::vector<Target> targets = sliced_targets(family_count, family_count);
  for (Target& target : targets) {
    const auto family = static_cast<Family>(target.turn);
    target.family = family;
    if (family == Family::split) target.width = 1101;
    target.transposed = family >= Family::columns;
    target.name = target.name.substr(0, target.name.find('_') + 1) + name_of(family);
  }
  return targets;
}

std::vector<Target> costly_family_targets() {
  std::vector<Target> targets = family_targets();
  std::erase_if(targets, [](const Target& target) {
    return target.machine == Machine::emulation && effort() == 1;
  });
  return targets;
}

std::vector<Target> schedule_targets() {
  std::vector<Target> targets = family_targets();
  for (const cpu::InstructionSet& set : cpu::supported_instruction_sets()) {
    const std::string name = std::string("cpu_") + set.name;
    targets.push_back({name + "_rows", Machine::cpu, {set}});
    targets.push_back({name + "_columns", Machine::cpu, {set}, std::nullopt, true, 1});
  }
  // The CPU has other kernels for rows under a vector or two, and for rows of several tiles.
  for (const std::int64_t width : {13, 2203}) {
    Target& target = targets.emplace_back(cpu_target());
    target.name += "_width_" + std::to_string(width);
    target.width = width;
  }
  return targets;
}

std::vector<Target> planned_targets() {
  std::vector<Target> targets = accelerated_targets();
  for (const cpu::InstructionSet& set : cpu::supported_instruction_sets()) {
    targets.push_back({std::string("cpu_") + set.name, Machine::cpu, {set}});
  }
  return targets;
}

Target cpu_target() { return {"cpu", Machine::cpu, cpu::supported_instruction_sets()}; }

std::vector<Target> machine_targets() {
  std::vector<Target> targets = accelerated_targets();
  targets.push_back(cpu_target());
  return targets;
}

std::vector<Target> sliced_targets(int emulation_turns, int gpu_turns) {
  std::vector<Target> targets;
  for (Target target : accelerated_targets()) {
    const std::string name = target.name + "_";
    target.turns = target.machine == Machine::gpu ? gpu_turns : emulation_turns;
    for (target.turn = 0; target.turn < target.turns; ++target.turn) {
      target.name = name + std::to_string(target.turn);
      targets.push_back(target);
    }
  }
  return targets;
}

std::vector<Target> in_slices(const std::vector<Target>& targets, int slices) {
  std::vector<Target> sliced;
  for (const Target& whole : targets) {
    const int count = whole.machine == Machine::gpu ? slices : 1;
    for (int slice = 0; slice < count; ++slice) {
      Target& target = sliced.emplace_back(whole);
      if (count > 1) target.name += "_" + std::to_string(slice);
      target.slice = slice;
      target.slices = count;
    }
  }
  return sliced;
}

}  // namespace softlight::test
