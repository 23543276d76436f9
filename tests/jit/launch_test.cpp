// system_gpu against the mock driver: what it asks and how it launches.
#include <thread>

#include "cuda/jit/driver.hpp"
#include "jit/sandbox.hpp"

namespace softlight::test {
namespace {

using Triple = std::array<unsigned, 3>;

TEST_F(MockGpu, DescribesEachDevice) {
  with_mocks([](mock::Driver&) {
    const cuda::DeviceInfo& hopper = cuda::system_gpu(0).info();
    EXPECT_EQ(hopper.arch, 90);
    EXPECT_EQ(hopper.multiprocessors, 132);
    EXPECT_EQ(hopper.threads_per_multiprocessor, 2048);
    EXPECT_EQ(hopper.shared_per_block, mock::shared_opt_in);
    EXPECT_EQ(hopper.max_cluster, 16);
    EXPECT_EQ(hopper.max_grid, INT32_MAX);
    EXPECT_EQ(cuda::system_gpu(1).info().arch, 80);
    EXPECT_EQ(cuda::system_gpu(1).info().max_cluster, 1);
    EXPECT_EQ(&cuda::system_gpu(0).info(), &hopper);
    EXPECT_EQ(current_context(), nullptr);
    for (const int index : {-1, 2}) {
      expect_error(ErrorKind::value, {"device index is " + std::to_string(index), "0 to 1"},
                   [&] { cuda::system_gpu(index); });
    }
  });
}

TEST_F(MockGpu, AsksForTheLargestClusterAgainButCompilesNothingOnAWarmCache) {
  with_mocks([](mock::Driver&) { cuda::system_gpu(0).load(small_kernel()); });
  with_mocks([](mock::Driver& driver) {
    driver.devices[0].largest_cluster = 4;
    cuda::system_gpu(0).load(small_kernel());
    EXPECT_EQ(cuda::system_gpu(0).info().max_cluster, 4);
    EXPECT_EQ(mock_compiles(), 0);
  });
}

TEST_F(MockGpu, LaunchesWithTheSourcesShape) {
  with_mocks([](mock::Driver& driver) {
    cuda::KernelSource source = small_kernel();
    for (const int cluster : {1, 2, 8, 16}) {
      source.cluster = cluster;
      source.shared_bytes = cluster * 10000;
      cuda::system_gpu(0).load(source)->launch(1 << 30, &arguments, nullptr);
      const mock::Launch& launch = driver.launches.back();
      EXPECT_PRED2(contains, launch.module->cubin, "sm_90");
      EXPECT_EQ(launch.config.grid, (Triple{1 << 30, 1, 1}));
      EXPECT_EQ(launch.config.block, (Triple{64, 1, 1}));
      EXPECT_EQ(launch.config.shared_bytes, source.shared_bytes);
      EXPECT_EQ(launch.cluster,
                cluster == 1 ? Triple{} : (Triple{static_cast<unsigned>(cluster), 1, 1}));
      EXPECT_EQ(launch.arguments, &arguments);
    }
  });
}

TEST_F(MockGpu, StartsAKernelEarlyOnlyIfItAsksAndTheGpuCan) {
  with_mocks([](mock::Driver& driver) {
    const auto starts_early = [&](int device, bool asks, int cluster) {
      cuda::KernelSource source = small_kernel();
      source.starts_early = asks;
      source.cluster = cluster;
      cuda::system_gpu(device).load(source)->launch(2, &arguments, nullptr);
      EXPECT_EQ(driver.launches.back().cluster[0], cluster == 1 ? 0 : cluster);
      return driver.launches.back().starts_early;
    };
    EXPECT_TRUE(starts_early(0, true, 1));
    EXPECT_TRUE(starts_early(0, true, 2));
    EXPECT_FALSE(starts_early(0, false, 2));
    EXPECT_FALSE(starts_early(1, true, 1));
  });
}

TEST_F(MockGpu, StartsAKernelEarlyInAGraphOnlyFromCuda123On) {
  for (const int version : {12000, 12020, 12030, 13000}) {
    with_mocks([&](mock::Driver& driver) {
      use_mock_nvrtc(12);
      driver.version = version;
      cuda::KernelSource source = small_kernel();
      source.starts_early = true;
      source.cluster = 2;
      const auto kernel = cuda::system_gpu(0).load(source);
      for (const bool capturing : {false, true, false}) {
        mock::Stream stream{&driver.primary[0], capturing};
        kernel->launch(2, &arguments, &stream);
        EXPECT_EQ(driver.launches.back().starts_early, !capturing || version >= 12030) << version;
        EXPECT_EQ(driver.launches.back().cluster[0], 2);
      }
    });
  }
}

TEST_F(MockGpu, RoundsTheLargestClusterDownToAPowerOfTwo) {
  for (const auto& limits : {std::pair{3, 2}, {7, 4}, {12, 8}, {18, 16}}) {
    with_mocks([&](mock::Driver& driver) {
      driver.devices[0].largest_cluster = limits.first;
      EXPECT_EQ(cuda::system_gpu(0).info().max_cluster, limits.second);
    });
  }
}

TEST_F(MockGpu, OpensLoadsAndLaunchesFromThreadsThatNeverTouchedCuda) {
  with_mocks([](mock::Driver& driver) {
    std::vector<std::thread> threads(8);
    for (std::thread& thread : threads) {
      thread = std::thread([] {
        cuda::system_gpu(0).load(small_kernel())->launch(1, &arguments, nullptr);
        EXPECT_EQ(current_context(), nullptr);
      });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(driver.launches.size(), 8);
  });
}

TEST_F(MockGpu, OpensAndLoadsDuringCaptureAndRestoresTheMode) {
  with_mocks([](mock::Driver& driver) {
    driver.capturing = true;
    cuda::system_gpu(0).load(small_kernel())->launch(1, &arguments, nullptr);
    EXPECT_EQ(driver.launches.size(), 1);
    int mode = 0;
    jit::driver().cuThreadExchangeStreamCaptureMode(&mode);
    EXPECT_EQ(mode, 0);
  });
}

TEST_F(MockGpu, ReportsFailuresAndWorksAfterwards) {
  with_mocks([](mock::Driver& driver) {
    const auto kernel = cuda::system_gpu(0).load(small_kernel());
    const auto launch = [&] { kernel->launch(1, &arguments, nullptr); };
    for (const std::int64_t blocks : {std::int64_t{0}, (std::int64_t{1} << 32) + 1}) {
      expect_error(ErrorKind::value, {std::to_string(blocks) + " blocks"},
                   [&] { kernel->launch(blocks, &arguments, nullptr); });
    }
    driver.launch_result = jit::error_out_of_memory;
    expect_error(ErrorKind::memory, {"cuLaunchKernelEx", "MOCK_ERROR"}, launch);
    driver.launch_result = jit::error_not_initialized;
    expect_error(ErrorKind::device, {"forked child"}, launch);
    EXPECT_EQ(current_context(), nullptr);
    driver.launch_result = jit::success;
    launch();
    EXPECT_EQ(driver.launches.size(), 1);
  });
}

}  // namespace
}  // namespace softlight::test
