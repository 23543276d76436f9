#include "cuda/fitting.hpp"
#include "cuda/multipass.hpp"
#include "cuda/total.hpp"
#include "families/divergence/call.hpp"
#include "families/divergence/device/arguments.hpp"

namespace softlight::cuda {
namespace {

struct DivergenceKey {
  Plan plan;
  DivergenceWork work;
  std::array<char, 3> unused{};
};

KernelSource source_of(const Multipass& schedule, const DivergenceWork& work) {
  std::string text = "constexpr DivergenceWork work{softlight::ops::DivergenceKind{" +
                     std::to_string(static_cast<int>(work.kind)) + "}";
  for (const bool flag : {work.measures, work.has_total, work.scales_teacher, work.caps_teacher}) {
    text += flag ? ", true" : ", false";
  }
  return schedule.source("softlight_divergence", "families/divergence/device/kernel.cuh",
                         text + "};\nusing Kernel = DivergenceKernel<plan, work>;\n");
}

ops::DivergenceNumbers<float> in_f32(const ops::DivergenceNumbers<double>& numbers) {
  const auto& [sides, shares] = numbers;
  return {{narrow(sides.student), narrow(sides.teacher)},
          {static_cast<float>(shares.student), static_cast<float>(shares.teacher)}};
}

/// Equal rows must get equal scores, so both sides take the quick cap or neither does.
bool suits_quick_cap(const DivergenceCall& call, const DeviceInfo& device) {
  return std::ranges::all_of(std::array{false, true}, [&](bool is_teacher) {
    const Problem side = call.side(is_teacher);
    const Plan plan = Fitting(side, device).work();
    return plan.quick_cap || !plan.capped;
  });
}

/// JS has enough arithmetic to hide a second read from memory. KL must reread from the cache.
Appetite appetite_of(const DivergenceCall& call) {
  if (call.writes_gradients()) return {};
  if (call.kind == ops::DivergenceKind::js) return {.rereading_threads = 512};
  return {.rereading_threads = 256, .rereads_from_cache = true};
}

}  // namespace

void run(const DivergenceCall& call, Registry& registry, void* stream, Scratch scratch,
         const Spread* forced) {
  const DeviceInfo& device = registry.device();
  const Problem& rows = call.rows;
  if (rows.rows == 0) {
    if (call.has_total() && !scratch.is_dry())
      add_groups({call.total, nullptr, 0, nullptr, 1}, registry, stream);
    return;
  }
  Multipass schedule(rows, device, appetite_of(call), forced);
  const Plan& plan = schedule.plan();
  const auto& [student, teacher] = call.numbers.sides;
  if (student.softcap != 0 || teacher.softcap != 0)
    schedule.set_quick_cap(suits_quick_cap(call, device));
  const std::int64_t groups =
      schedule.groups() * (plan.team_warps() > 1 ? 1 : plan.threads / warp_size);
  const TotalArguments total =
      plan_total(call.total, call.has_total() ? groups : 0, device, scratch);
  if (scratch.is_dry()) return;

  const DivergenceKey key{plan,
                          {call.kind, call.measures(), call.has_total(),
                           teacher.softcap == 0 && teacher.gain != 1, teacher.softcap != 0}};
  const Kernel& kernel = registry.kernel(key, [&] { return source_of(schedule, key.work); });
  registry.report([&] { return std::pair(call.describe(), schedule.describe()); });
  DivergenceArguments<HostArguments> arguments;  // not zeroed, as its axes are many
  arguments.narrow = in_f32(call.numbers);
  arguments.wide = call.numbers;
  arguments.terms = total.terms;
  arguments.mean_factor = static_cast<const char*>(call.mean_factor);
  schedule.launch(kernel, &arguments, arguments.rows, stream);
  if (call.has_total()) add_groups(total, registry, stream);
}

}  // namespace softlight::cuda
