// Calls of several steps on a GPU: their workspace, and the plans that their dry run leaves.
#include <cstdint>

#include "core/summed_gradients.hpp"
#include "cuda/planner.hpp"
#include "jit/sandbox.hpp"
#include "softlight/loss.hpp"
#include "softlight/prepare.hpp"

namespace softlight::test {
namespace {

using enum DType;

/// Expects `call` to ask once for `size` bytes, and to launch nothing with less.
void expect_workspace(mock::Driver& driver, std::size_t size, std::size_t launches,
                      const std::function<void(const Context&)>& call) {
  driver.launches.clear();
  expect_error(ErrorKind::value, {"needs " + std::to_string(size)},
               [&] { call({.device = Device::cuda(), .workspace = {placeholder(), size - 1}}); });
  EXPECT_TRUE(driver.launches.empty());

  std::vector<std::size_t> asked;
  const auto allocate = [](void* user, std::size_t bytes) {
    static_cast<std::vector<std::size_t>*>(user)->push_back(bytes);
    return placeholder();
  };
  call({.device = Device::cuda(), .workspace = {.allocate = allocate, .user = &asked}});
  EXPECT_EQ(asked, std::vector{size});
  EXPECT_EQ(driver.launches.size(), launches);
}

TEST_F(MockGpu, AsksOnceForTheWorkspaceOfAllSteps) {
  with_mocks([](mock::Driver& driver) {
    const Context gpu{.device = Device::cuda()};
    const Dims shape{2, 1 << 24};  // rows that are split, which takes two launches
    const LossArrays loss{
        .logits = anywhere(f32, shape), .target = anywhere(i64, {2}), .out = anywhere(f32, {})};
    expect_workspace(
        driver, loss_workspace_size(Loss::cross_entropy, loss, {}, gpu), 3,
        [&](const Context& context) { run_loss(Loss::cross_entropy, loss, {}, context); });

    const Arrays arrays{
        .x = anywhere(f32, shape), .grad = anywhere(f32, shape), .out = anywhere(f32, shape)};
    const Options options{.sink = 0, .grad_sink = anywhere(f32, {})};
    constexpr Operation backward = Operation::softmax_backward;
    expect_workspace(driver, workspace_size(backward, arrays, options, gpu), 3,
                     [&](const Context& context) { run(backward, arrays, options, context); });
  });
}

TEST(DryRun, GivesPlansThatHoldWhereverTheScratchMemoryLies) {
  const cuda::DeviceInfo device{90, 132, 2048, 227 << 10, 16, INT32_MAX};
  const auto start = reinterpret_cast<std::uintptr_t>(placeholder());
  for (const DType dtype : {bf16, f32, f64}) {
    for (const std::int64_t width : {3, 8, 12, 64, 1001, 4096, 1 << 18}) {
      for (const std::int64_t dim : {1, 2}) {
        const Dims shape{7, 24, width};
        const Arrays arrays{.y = anywhere(dtype, shape),
                            .grad = anywhere(dtype, shape),
                            .out = anywhere(dtype, shape)};
        Options options{.dim = dim};
        options.grad_bias[0] = anywhere(dtype, {24, width});
        const SummedGradients sums(describe(Operation::softmax_backward, arrays, options), 64);
        const auto plans_at = [&](std::uintptr_t offset) {
          std::vector<cuda::Plan> plans;
          sums.for_each_step(reinterpret_cast<void*>(start + offset), [&](const Problem& step) {
            plans.push_back(cuda::make_plan(step, device));
          });
          return plans;
        };
        for (const int offset : {16, 32, 48, 64}) {
          EXPECT_TRUE(plans_at(offset) == plans_at(0)) << width << " at " << offset;
        }
      }
    }
  }
}

}  // namespace
}  // namespace softlight::test
