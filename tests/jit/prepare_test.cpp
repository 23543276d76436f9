// Compiling ahead, and the registry that every kernel passes through.
#include "softlight/prepare.hpp"

#include <atomic>
#include <cstdlib>
#include <latch>
#include <thread>

#include "cuda/registry.hpp"
#include "jit/sandbox.hpp"
#include "softlight/softlight.hpp"

namespace softlight::test {
namespace {

/// One kernel each: short rows, a cluster, and a row that needs workspace.
void make_calls(const Context& context) {
  for (const Dims& shape : {Dims{4096, 128}, Dims{4, 1 << 17}, Dims{1, 1 << 24}}) {
    softmax({placeholder(), DType::bf16, shape}, {placeholder(), DType::bf16, shape}, {}, context);
  }
}

using Prepare = Sandbox;

TEST_F(Prepare, LeavesTheGpuNothingToCompile) {
  for (const std::string gpu : {"sm_90", "sm_90:132", "cuda:0"}) {
    fs::remove_all(folder / "kernels");
    in_child([&] {
      use_mock_nvrtc();
      const mock::Driver* driver = gpu == "cuda:0" ? &use_mock_driver() : nullptr;
      make_calls(prepare(gpu));
      EXPECT_EQ(cache_files().size(), 4) << "three, and the one that asks about clusters";
      EXPECT_TRUE(driver == nullptr || driver->launches.empty());
    });
    in_child([] {
      use_mock_nvrtc();
      const mock::Driver& driver = use_mock_driver();
      make_calls({.device = Device::cuda(), .workspace = {placeholder(), 1 << 20}});
      EXPECT_EQ(driver.launches.size(), 4);
      EXPECT_EQ(mock_compiles(), 0);
    });
  }
}

TEST_F(Prepare, FillsAClearedCacheAgainAndStillChecksCalls) {
  in_child([&] {
    use_mock_nvrtc();
    make_calls(prepare("sm_80"));
    const std::size_t kernels = cache_files().size();
    fs::remove_all(folder / "kernels");
    make_calls(prepare("sm_80"));
    EXPECT_EQ(cache_files().size(), kernels);
    const View x(placeholder(), DType::f32, {3});
    expect_error(ErrorKind::index, {"dim 1"}, [&] { softmax(x, x, {.dim = 1}, prepare("sm_80")); });
  });
}

TEST_F(Prepare, RefusesABadNameAndACacheThatIsOff) {
  in_child([] {
    use_mock_nvrtc();
    for (const char* gpu :
         {"", "h100", "sm_70", "sm_90a", "sm_90:", "sm_90:0", "cuda:", "cuda:0x"}) {
      expect_error(ErrorKind::value, {"gpu is", "sm_90", "cuda:0"}, [&] { prepare(gpu); });
    }
    setenv("SOFTLIGHT_CACHE_MB", "0", 1);
    expect_error(ErrorKind::unavailable, {"SOFTLIGHT_CACHE_MB"}, [] { prepare("sm_90"); });
  });
}

struct CountingGpu final : cuda::Gpu {
  struct Named final : cuda::Kernel {
    void launch(std::int64_t /*blocks*/, const void* /*arguments*/,
                void* /*stream*/) const override {}
    std::string name;
  };
  [[nodiscard]] const cuda::DeviceInfo& info() const override { return device; }
  std::unique_ptr<cuda::Kernel> load(const cuda::KernelSource& source) override {
    if (fails) throw Error(ErrorKind::memory, "no room");
    ++loads;
    auto kernel = std::make_unique<Named>();
    kernel->name = source.name;
    return kernel;
  }

  cuda::DeviceInfo device;
  std::atomic<int> loads = 0;
  bool fails = false;
};

template <class Key>
void expect_kernel(cuda::Registry& registry, Key key, const std::string& name) {
  const cuda::Kernel& kernel = registry.kernel(key, [&] { return small_kernel(name); });
  EXPECT_EQ(static_cast<const CountingGpu::Named&>(kernel).name, name);
}

TEST(Registry, LoadsEachKernelOnceForManyThreadsAndTellsKeyTypesApart) {
  constexpr int threads = 8;
  constexpr int keys = 3000;  // more than there are buckets
  CountingGpu gpu;
  cuda::Registry registry(gpu);
  std::latch start(threads);
  std::vector<std::jthread> running(threads);
  for (std::jthread& thread : running) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      for (int key = 0; key < keys; ++key) {
        expect_kernel(registry, key, "signed " + std::to_string(key));
        expect_kernel(registry, static_cast<unsigned>(key), "unsigned " + std::to_string(key));
      }
    });
  }
  running.clear();
  EXPECT_EQ(gpu.loads, 2 * keys);
}

TEST(Registry, TriesAFailedLoadAgain) {
  CountingGpu gpu;
  cuda::Registry registry(gpu);
  gpu.fails = true;
  expect_error(ErrorKind::memory, {"no room"}, [&] { expect_kernel(registry, 1, "one"); });
  gpu.fails = false;
  expect_kernel(registry, 1, "one");
}

}  // namespace
}  // namespace softlight::test
