#include "cuda/planner.hpp"

#include <gtest/gtest.h>

#include <set>

#include "cuda/device/shared_layout.hpp"
#include "cuda/problems.hpp"
#include "cuda/runner.hpp"

namespace softlight::test {
namespace {

using cuda::make_plan;
using cuda::Plan;

void expect_sound(const Problem& problem, const Plan& plan, const cuda::DeviceInfo& device) {
  EXPECT_LE(plan.threads * plan.min_blocks, device.threads_per_multiprocessor);
  EXPECT_LE(plan.cluster, device.max_cluster);
  EXPECT_LE(cuda::SharedLayout(plan).total, device.shared_per_block);
  if (!plan.split) {
    EXPECT_GT(std::int64_t{plan.tile()} * plan.cluster, problem.width - plan.pack_positions());
  }
  constexpr std::size_t most_for_a_row = std::size_t{1024} * 64;
  EXPECT_LE(cuda::Runner::workspace_size(problem, plan),
            (problem.rows + plan.team_rows()) * most_for_a_row);
}

TEST(Planner, FitsEveryProblemToEveryDevice) {
  for (int seed = 0; seed < 20000 * effort() && !HasFailure(); ++seed) {
    Random random(seed);
    const DenseCall call = random_call(random);
    const Problem problem = imagined(call);
    for (const cuda::DeviceInfo& device : devices) {
      Plan plan;
      ASSERT_NO_THROW(plan = make_plan(problem, device)) << text_of(call) << " sm_" << device.arch;
      EXPECT_EQ(plan, make_plan(problem, device));
      expect_sound(problem, plan, device);
      if (HasFailure()) FAIL() << text_of(call) << " sm_" << device.arch << " " << to_string(plan);
    }
  }
}

TEST(Planner, BatchInvariantPlansDependOnTheWidthAlone) {
  const auto order_of_sums = [](const DenseCall& call, const cuda::DeviceInfo& device) {
    const Plan plan = make_plan(imagined(call), device);
    return std::array<int, 8>{plan.vector,  plan.packs, plan.members, plan.across,
                              plan.cluster, plan.parts, plan.split,   plan.ragged};
  };
  for (int seed = 0; seed < 5000 * effort(); ++seed) {
    Random random(seed);
    DenseCall call = random_call(random);
    call.options.batch_invariant = true;
    DenseCall alone = call;
    alone.shape = {imagined(call).width};
    alone.options.dim = 0;
    alone.x.layout = alone.grad.layout = alone.out.layout = {};
    for (auto& [role, operand] : alone.extras) operand.shape = Shape{};
    for (const cuda::DeviceInfo& device : devices) {
      ASSERT_EQ(order_of_sums(call, device), order_of_sums(alone, device)) << text_of(call);
    }
  }
}

TEST(Planner, NeedsFewKernelsForAllWidths) {
  for (const Form& form : {forms::softmax, forms::log_from_y}) {
    for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
      for (const std::int64_t rows : {1, 64, 16384}) {
        std::set<std::string> kernels;
        for (std::int64_t width = 1; width <= 8192; ++width) {
          const Problem problem = imagined({.form = form, .shape = {rows, width}, .dtype = dtype});
          kernels.insert(cuda::kernel_source(make_plan(problem, h100)).text);
        }
        EXPECT_LE(kernels.size(), 64) << text_of({form, {rows, 8192}, dtype});
      }
    }
  }
}

TEST(Planner, ReadsTransposedAndSlicedViewsOnceInWholePacks) {
  const Shape shape{4096, 1000};
  const Operand sideways{.layout = transposed(shape)};
  const Plan down = make_plan(imagined({.shape = shape, .x = sideways, .out = sideways}), h100);
  EXPECT_EQ(down.schedule, cuda::Schedule::columns);
  EXPECT_EQ(down.vector, 4);
  EXPECT_FALSE(down.split);

  const Plan along =
      make_plan(imagined({.shape = shape, .x = {.layout = padded(shape, 24)}}), h100);
  EXPECT_EQ(along.schedule, cuda::Schedule::resident);
  EXPECT_EQ(along.vector, 4);
  EXPECT_FALSE(along.split);
}

}  // namespace
}  // namespace softlight::test
