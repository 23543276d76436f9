// NVRTC builds the kernels for every architecture, with no warning and no spill.
#include <gtest/gtest.h>

#include <map>

#include "cuda/candidates.hpp"
#include "cuda/fitting.hpp"
#include "cuda/jit/compiler.hpp"
#include "cuda/planner.hpp"
#include "cuda/problems.hpp"

namespace softlight::test {
namespace {

class Nvrtc : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    try {
      cuda::jit::find_nvrtc({.arch = devices.back().arch});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static void expect_clean(const Call& call, const cuda::Plan& plan, int arch) {
    expect_clean(text_of(call), plan, arch);
  }

  static void expect_clean(const std::string& call, const cuda::Plan& plan, int arch) {
    const auto [cubin, log] = cuda::jit::compile(cuda::kernel_source(plan), {.arch = arch});
    EXPECT_TRUE(cubin.starts_with("\177ELF") && log.find("warning") == std::string::npos &&
                log.find(" 0 bytes stack frame, 0 bytes spill stores") != std::string::npos)
        << call << "\nsm_" << arch << " " << to_string(plan) << "\n"
        << log;
  }
};

class EveryArchitecture : public Nvrtc {};

TEST_P(EveryArchitecture, CompilesEverySchedule) {
  const cuda::DeviceInfo& device = devices[GetParam()];
  const Call rows{.form = forms::log_softmax.and_lse(), .shape = {64, 1001}, .dtype = DType::bf16};
  const Call columns{.form = forms::softmax_from_y,
                     .shape = {500, 64},
                     .dtype = DType::f16,
                     .options = {.dim = 0}};
  std::map<std::tuple<cuda::Schedule, bool, bool>, int> compiled;
  for (const Call& call : {rows, columns}) {
    for (const cuda::Plan& plan : cuda::legal_plans(imagined(call), device)) {
      if ((plan.schedule == cuda::Schedule::columns) != (call.dtype == DType::f16)) continue;
      const bool parks = plan.parked > 0 || plan.schedule == cuda::Schedule::staged;
      if (parks && compiled[{plan.schedule, plan.split, plan.cluster > 1}]++ == 0) {
        expect_clean(call, plan, device.arch);
      }
    }
  }
  const Call attention{.form = forms::softmax_from_x,
                       .shape = {8, 64, 512},
                       .dtype = DType::bf16,
                       .options = {.softcap = 30, .causal = true, .dropout = 0.1},
                       .extras = {{Role::mask, {.dtype = DType::boolean, .shape = Shape{512}}}}};
  expect_clean(attention, cuda::make_plan(imagined(attention), device), device.arch);
  // Parked 16-bit pairs beside f64 arithmetic.
  const Call widening{.shape = {512, 65536}, .dtype = DType::bf16, .out = {.dtype = DType::f64}};
  const Problem problem = imagined(widening);
  expect_clean(widening,
               cuda::Fitting(problem, device)
                   .fit({.members = 256, .kept = 0, .vector = 2, .tile_packs = 4})
                   .value(),
               device.arch);
  EXPECT_FALSE(cuda::jit::compile(cuda::mask_kernel_source(), {.arch = device.arch}).spills());

  // Three schedules, two of them split too, and each in a cluster where there are any.
  EXPECT_EQ(compiled.size(), device.max_cluster > 1 ? 8 : 5);
}

INSTANTIATE_TEST_SUITE_P(, EveryArchitecture, ::testing::Range(0, static_cast<int>(devices.size())),
                         [](const auto& info) {
                           return "sm_" + std::to_string(devices[info.param].arch);
                         });

class PlannedKernels : public Nvrtc {};

constexpr int slices = 16;

TEST_P(PlannedKernels, DoNotSpill) {
  for (int turn = 0; turn < 8 * effort(); ++turn) {
    Random random(turn * slices + GetParam());
    const Call call = random_call(random);
    const cuda::DeviceInfo device = random.one_in(4) ? random.pick(devices) : h100;
    expect_clean(call, cuda::make_plan(imagined(call), device), device.arch);
  }
}

TEST_P(PlannedKernels, OfLossesDoNotSpill) {
  for (int turn = 0; turn < 2 * effort(); ++turn) {
    const int seed = turn * slices + GetParam();
    Random random(seed);
    const cuda::DeviceInfo device = random.one_in(4) ? random.pick(devices) : h100;
    const cuda::Plan plan = cuda::make_plan(random_loss_pass(random), device);
    expect_clean("seed " + std::to_string(seed), plan, device.arch);
  }
}

INSTANTIATE_TEST_SUITE_P(, PlannedKernels, ::testing::Range(0, slices));

}  // namespace
}  // namespace softlight::test
