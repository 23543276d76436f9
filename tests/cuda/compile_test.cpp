// NVRTC builds the kernels for every architecture, with no warning and no spill.
#include <gtest/gtest.h>

#include <map>

#include "core/shard.hpp"
#include "cuda/candidates.hpp"
#include "cuda/compiling_gpu.hpp"
#include "cuda/fitting.hpp"
#include "cuda/planner.hpp"
#include "cuda/problems.hpp"
#include "cuda/registry.hpp"
#include "families/loss/call.hpp"
#include "families/loss/rows.hpp"
#include "softlight/prepare.hpp"

namespace softlight::test {
namespace {

class Nvrtc : public NeedsNvrtc, public ::testing::WithParamInterface<int> {
 protected:
  static void expect_clean(const DenseCall& call, const cuda::Plan& plan,
                           const cuda::DeviceInfo& device) {
    expect_clean(text_of(call), plan, device);
  }

  static void expect_clean(const std::string& call, const cuda::Plan& plan,
                           const cuda::DeviceInfo& device) {
    SCOPED_TRACE(call + "\nsm_" + std::to_string(device.arch) + " " + to_string(plan));
    CompilingGpu(device).load(cuda::kernel_source(plan));
  }

  static cuda::DeviceInfo random_device(Random& random) {
    const cuda::DeviceInfo device = random.one_in(4) ? random.pick(devices) : h100;
    return knows(device) ? device : h100;
  }
};

class EveryArchitecture : public Nvrtc {};

TEST_P(EveryArchitecture, CompilesEverySchedule) {
  const cuda::DeviceInfo& device = devices[GetParam()];
  if (!knows(device)) GTEST_SKIP() << "this NVRTC is older than that GPU";
  const DenseCall rows{
      .form = forms::log_softmax.and_lse(), .shape = {64, 1001}, .dtype = DType::bf16};
  const DenseCall columns{.form = forms::softmax_from_y,
                          .shape = {500, 64},
                          .dtype = DType::f16,
                          .options = {.dim = 0}};
  std::map<std::tuple<cuda::Schedule, bool, bool>, int> compiled;
  for (const DenseCall& call : {rows, columns}) {
    for (const cuda::Plan& plan : cuda::legal_plans(imagined(call), device)) {
      if ((plan.schedule == cuda::Schedule::columns) != (call.dtype == DType::f16)) continue;
      const bool parks = plan.parked > 0 || plan.schedule == cuda::Schedule::staged;
      if (parks && compiled[{plan.schedule, plan.split, plan.cluster > 1}]++ == 0) {
        expect_clean(call, plan, device);
      }
    }
  }
  const DenseCall attention{
      .form = forms::softmax_from_x,
      .shape = {8, 64, 512},
      .dtype = DType::bf16,
      .options = {.softcap = 30, .causal = true, .dropout = 0.1},
      .extras = {{Role::mask, {.dtype = DType::boolean, .shape = Shape{512}}}}};
  expect_clean(attention, cuda::make_plan(imagined(attention), device), device);
  // Parked 16-bit pairs beside f64 arithmetic.
  const DenseCall widening{
      .shape = {512, 65536}, .dtype = DType::bf16, .out = {.dtype = DType::f64}};
  const Problem problem = imagined(widening);
  expect_clean(widening,
               cuda::Fitting(problem, device)
                   .fit({.members = 256, .kept = 0, .vector = 2, .tile_packs = 4})
                   .value(),
               device);
  CompilingGpu(device).load(cuda::mask_kernel_source());

  // Three schedules, two of them split too, and each in a cluster where there are any.
  EXPECT_EQ(compiled.size(), device.max_cluster > 1 ? 8 : 5);
}

INSTANTIATE_TEST_SUITE_P(, EveryArchitecture, ::testing::Range(0, static_cast<int>(devices.size())),
                         [](const auto& info) {
                           return "sm_" + std::to_string(devices[info.param].arch);
                         });

/// With the schedules above, these reach every header of the dense calls and the losses.
class DenseKernels : public Nvrtc {};

TEST_F(DenseKernels, CompileForEveryFormula) {
  std::set<ops::Formula> compiled;
  const auto compile = [&](const Problem& problem) {
    if (!compiled.insert(problem.recipe.formula).second) return;
    expect_clean("a plain call", cuda::make_plan(problem, h100), h100);
  };
  for (const Form& form : forms::all) compile(imagined({.form = form, .shape = {4096, 128}}));
  Problem sum = imagined({.form = forms::logsumexp, .shape = {4096, 128}});
  sum.recipe = {.formula = ops::Formula::sum};
  compile(sum);
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    compile(random_loss_pass(random));
  }
  EXPECT_EQ(compiled.size(), static_cast<std::size_t>(ops::Formula::loss_grad) + 1);
}

TEST_F(DenseKernels, CompileForEveryOptionAndStage) {
  const Shape shape{64, 8, 128};
  const Operand per_row{.dtype = DType::f32, .shape = Shape{64, 8}};
  const Operand bias{.shape = Shape{1, 8, 128}};
  DenseCall call{.form = forms::softmax.and_lse(),
                 .shape = shape,
                 .dtype = DType::f16,
                 .options = {.softcap = 30, .causal = true, .dropout = 0.1},
                 .extras = {{Role::bias, bias},
                            {Role::second_bias, bias},
                            {Role::mask, {.dtype = DType::boolean, .shape = shape}},
                            {Role::lengths, {.dtype = DType::i64, .shape = per_row.shape}},
                            {Role::temperature, per_row},
                            {Role::sink, per_row},
                            {Role::undropped, {.shape = shape}}}};
  expect_clean(call, cuda::make_plan(imagined(call), h100), h100);
  call.form = forms::softmax_from_x.and_lse();
  call.extras.erase(Role::undropped);
  call.extras.insert(
      {{Role::grad_bias, bias}, {Role::grad_sink, per_row}, {Role::grad_temperature, per_row}});
  expect_clean(call, cuda::make_plan(imagined(call), h100), h100);

  for (const ops::Stage stage : {ops::Stage::partial, ops::Stage::finish}) {
    Problem problem = imagined({.shape = shape, .dtype = DType::f64});
    problem.buffers[ops::record] = problem.buffers[ops::source];
    enter_stage(problem, stage);
    expect_clean("a stage", cuda::make_plan(problem, h100), h100);
  }
}

TEST_F(DenseKernels, CompileForALossInOnePassAndWithARowMask) {
  const auto array = [](DType dtype, const Dims& shape) {
    return View(placeholder(), dtype, shape);
  };
  const auto compile = [](Loss loss, const LossArrays& arrays, const LossOptions& options) {
    const Problem pass = LossCall(loss, arrays, options, 1).pass(placeholder());
    expect_clean("a loss", cuda::make_plan(pass, h100), h100);
  };
  constexpr std::int64_t rows = 2048;
  for (const std::int64_t classes : {50257, 151936}) {
    LossOptions options{.reduction = Reduction::none};
    LossArrays arrays{.logits = array(DType::bf16, {rows, classes}),
                      .target = array(DType::i64, {rows}),
                      .out = array(DType::f32, {rows})};
    if (classes % 2 == 1) {
      options.row_mask = array(DType::boolean, {rows});
      compile(Loss::cross_entropy, arrays, options);
    }
    arrays.grad = array(DType::f32, {});
    arrays.dx = array(DType::bf16, {rows, classes});
    compile(Loss::cross_entropy_with_gradient, arrays, options);
  }
}

TEST_F(DenseKernels, CompileForEveryStepBesideThePasses) {
  CompilingGpu gpu(h100);
  cuda::Registry registry(gpu);
  ops::LossRows rows;
  double terms = 0;
  rows.group_sums.data = reinterpret_cast<char*>(&terms);
  for (const ops::Formula formula : {ops::Formula::loss, ops::Formula::loss_grad}) {
    for (const std::int64_t picks : {1, 64, 1000}) {
      rows.recipe.formula = formula;
      rows.picks.count = picks;
      cuda::run(rows, registry, nullptr);
    }
  }
  gpu.load(cuda::jit::cluster_probe());
  EXPECT_EQ(gpu.names.size(), 4);
}

class PlannedKernels : public Nvrtc {};

constexpr int slices = 16;

TEST_P(PlannedKernels, DoNotSpill) {
  for (int turn = 0; turn < 4 * effort(); ++turn) {
    Random random(turn * slices + GetParam());
    const DenseCall call = random_call(random);
    const cuda::DeviceInfo device = random_device(random);
    expect_clean(call, cuda::make_plan(imagined(call), device), device);
  }
}

TEST_P(PlannedKernels, OfLossesDoNotSpill) {
  for (int turn = 0; turn < 2 * effort(); ++turn) {
    const int seed = turn * slices + GetParam();
    Random random(seed);
    const cuda::DeviceInfo device = random_device(random);
    const cuda::Plan plan = cuda::make_plan(random_loss_pass(random), device);
    expect_clean("seed " + std::to_string(seed), plan, device);
  }
}

INSTANTIATE_TEST_SUITE_P(, PlannedKernels, ::testing::Range(0, slices));

}  // namespace
}  // namespace softlight::test
