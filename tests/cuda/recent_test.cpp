// A remembered call launches just what a fresh one would.
#include "cuda/recent.hpp"

#include <gtest/gtest.h>

#include <bit>

#include "core/dtype.hpp"
#include "cuda/planner.hpp"
#include "cuda/problems.hpp"

namespace softlight::test {
namespace {

/// Writes down each launch's kernel, size and arrays.
struct RecordingGpu final : cuda::Gpu {
  struct RecordingKernel final : cuda::Kernel {
    RecordingKernel(std::string& log, std::string text) : log(log), text(std::move(text)) {}
    void launch(std::int64_t blocks, const void* arguments, void* /*stream*/) const override {
      const auto& given = *static_cast<const cuda::Arguments<2>*>(arguments);
      log += text + std::to_string(blocks) + " " + std::to_string(given.wide.coefficients.slope);
      for (int operand = 0; operand < ops::main_operand_count; ++operand) {
        log += " " + std::to_string(std::bit_cast<std::uintptr_t>(given.data[operand])) + "+" +
               std::to_string(given.axes[0].stride[operand]) + "+" +
               std::to_string(given.axes[1].stride[operand]);
      }
    }
    std::string& log;
    std::string text;
  };

  [[nodiscard]] const cuda::DeviceInfo& info() const override { return h100; }
  std::unique_ptr<cuda::Kernel> load(const cuda::KernelSource& source) override {
    return std::make_unique<RecordingKernel>(log, source.text);
  }

  /// The launches of a call, or why it was refused.
  template <class Run>
  std::string outcome(const Run& run) {
    log.clear();
    try {
      run();
    } catch (const Error& error) {
      return error.what();
    }
    return log;
  }

  std::string log;
};

TEST(RecentCalls, AreNoDifferentFromFreshOnes) {
  static RecordingGpu gpu;
  static cuda::Runner runner(gpu);
  cuda::RecentCalls recent([](const Context&) -> cuda::Runner& { return runner; });
  int served = 0;
  int refused = 0;
  for (int seed = 0; seed < 20000; ++seed) {
    // Few forms at a time, so that they come back; at addresses that often collide.
    Random kind(seed / 200 * 16 + seed * 7 % 3);
    Random random(seed);
    const Dims shape{kind.pick({1, 4}), kind.pick({8, 24})};
    const auto view = [&] {
      const DType dtype = kind.pick({DType::bf16, DType::f32});
      const Dims strides = kind.pick({Dims{}, Dims{1, 4}, Dims{-48, 1}, Dims{48, -2}});
      const std::uintptr_t address =
          (1 << 20) + 128 * random.pick({0, 1, 3, 8, 16, 32}) + (random.one_in(20) ? 4 : 0);
      return View(std::bit_cast<void*>(address), dtype, shape, strides);
    };
    const bool backward = kind.one_in(2);
    const Operation operation = backward ? Operation::softmax_backward : Operation::log_softmax;
    Arrays arrays{.out = view()};
    (backward && kind.one_in(2) ? arrays.y : arrays.x) = view();
    if (backward) arrays.grad = view();
    const Options options{.dim = kind.pick({0, 1}), .scale = random.one_in(20) ? 2.0 : 1.0};

    const std::string fresh = gpu.outcome([&] {
      const Problem problem = make_problem(operation, arrays, options);
      runner.run(problem, cuda::make_plan(problem, h100), {});
    });
    bool serves = true;
    const std::string again =
        gpu.outcome([&] { serves = recent.run(operation, arrays, options, {}); });
    ASSERT_EQ(again, serves ? fresh : "") << "seed " << seed;
    served += serves ? 1 : 0;
    refused += fresh.find("overlaps") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(served, 10000);
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace softlight::test
