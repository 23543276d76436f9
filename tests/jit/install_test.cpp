// With any part of CUDA missing, the CPU works, and a GPU call and info() say how to get it.
#include <dlfcn.h>

#include "jit/sandbox.hpp"
#include "softlight/softlight.hpp"

namespace softlight::test {
namespace {

void expect_missing(const std::string& name, const std::string& problem,
                    const std::string& remedy) {
  const std::array<float, 2> x = {3, 3};
  std::array<float, 2> y = {};
  const auto call = [&](Device device) {
    softmax({x.data(), {2}}, {y.data(), {2}}, {}, {.device = device});
  };
  expect_error(ErrorKind::unavailable, {problem, remedy}, [&] { call(Device::cuda()); });
  call(Device::cpu());
  EXPECT_EQ(y, (std::array{0.5F, 0.5F}));
  EXPECT_PRED2(contains, info_item(name).value, problem);
  EXPECT_PRED2(contains, info_item(name).remedy, remedy);
}

using Install = Sandbox;

TEST_F(Install, NoDriver) {
  in_child([] {
    if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
    expect_missing("driver", "no CUDA driver", "Install NVIDIA's driver");
  });
}

TEST_F(Install, DriverTooOld) {
  in_child([] {
    use_mock_driver().lacks = "cuLibraryLoadData";
    expect_missing("driver", "lacks cuLibraryLoadData", "525 or newer");
  });
}

TEST_F(Install, DriverDoesNotStart) {
  in_child([] {
    use_mock_driver().init_result = 803;
    expect_missing("driver", "did not start: MOCK_ERROR", "nvidia-smi");
    EXPECT_EQ(use_mock_driver().starts, 1) << "a failure is remembered";
  });
}

TEST_F(Install, NoGpu) {
  in_child([] {
    use_mock_driver().init_result = jit::error_no_device;
    expect_missing("driver", "sees no GPU", "CUDA_VISIBLE_DEVICES");
  });
}

TEST_F(Install, GpuTooOld) {
  in_child([] {
    use_mock_nvrtc(12);
    use_mock_driver().devices[0].arch = 70;
    expect_missing("gpu 0", "Mock GPU 0 (sm_70) is too old", "sm_75");
  });
}

TEST_F(Install, NoNvrtcAndNoSecondSearchOfTheSamePlaces) {
  in_child([&] {
    use_mock_driver();
    const fs::path file = folder / "libnvrtc.so.13";
    setenv("SOFTLIGHT_NVRTC", file.c_str(), 1);
    expect_missing("nvrtc", file, "pip install -U \"nvidia-cuda-nvrtc==13.*\"");
    fs::copy_file(mock_nvrtc(13), file);
    expect_missing("nvrtc", file, "pip install");
    use_mock_nvrtc();
    EXPECT_EQ(cuda::system_gpu(0).info().max_cluster, 16);
  });
}

TEST_F(Install, NvrtcTooOld) {
  in_child([] {
    use_mock_driver();
    use_mock_nvrtc(12);
    set_mock_minor(0);
    expect_missing("nvrtc", "(12.0) is older than 12.1", "pip install -U");
  });
  in_child([] {
    use_mock_driver();
    use_mock_nvrtc(12);
    set_mock_minor(1);
    EXPECT_EQ(info_item("nvrtc").value, "12.1 at " + mock_nvrtc(12).string());
  });
}

TEST_F(Install, DriverOlderThanNvrtc) {
  in_child([] {
    use_mock_nvrtc(13);
    use_mock_driver().version = 12040;
    expect_missing("nvrtc", "(13.0) is newer than the driver, which supports CUDA 12.4",
                   "nvidia-cuda-nvrtc-cu12");
  });
}

TEST_F(Install, InfoListsACompleteOne) {
  in_child([&] {
    use_mock_nvrtc();
    use_mock_driver();
    cuda::system_gpu(1).load(small_kernel());
    std::string names;
    for (const InfoItem& item : info()) {
      names += item.name + ",";
      EXPECT_EQ(item.remedy, "") << item.name;
    }
    EXPECT_EQ(names, "version,instruction set,threads,driver,gpu 0,gpu 1,nvrtc,cache,");
    EXPECT_EQ(info_item("version").value, version());
    EXPECT_EQ(info_item("driver").value, "CUDA 13.0");
    EXPECT_EQ(info_item("gpu 1").value, "Mock GPU 1, sm_80, 132 multiprocessors");
    EXPECT_EQ(info_item("nvrtc").value, "13.0 at " + mock_nvrtc(13).string());
    EXPECT_EQ(info_item("cache").value, folder.string() + "/kernels, 1 kernel, 1 of 256 MB");
  });
}

TEST_F(Install, InfoReportsABadCacheSetting) {
  in_child([] {
    use_mock_nvrtc();
    use_mock_driver();
    setenv("SOFTLIGHT_CACHE_DIR", mock_nvrtc(13).c_str(), 1);
    EXPECT_PRED2(contains, info_item("cache").value, "Not a directory");
    EXPECT_PRED2(contains, info_item("cache").remedy, "SOFTLIGHT_CACHE_DIR");
    setenv("SOFTLIGHT_CACHE_MB", "lots", 1);
    EXPECT_PRED2(contains, info_item("cache").value, "SOFTLIGHT_CACHE_MB is \"lots\"");
    EXPECT_NE(info_item("cache").remedy, "");
  });
}

}  // namespace
}  // namespace softlight::test
