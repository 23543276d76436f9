// Finding NVRTC among mocks, and compiling with the real one where there is one.
#include "cuda/jit/compiler.hpp"

#include <dlfcn.h>

#include <thread>

#include "cuda/jit/nvrtc_places.hpp"
#include "jit/sandbox.hpp"
#include "support/required.hpp"

namespace softlight::test {
namespace {

class FindNvrtc : public Sandbox {
 protected:
  void with_wheels(const std::vector<std::string>& wheels,
                   const std::function<void()>& body) const {
    in_child([&] {
      unsetenv("SOFTLIGHT_NVRTC");
      jit::set_python_path(wheels);
      body();
    });
  }
};

TEST_F(FindNvrtc, TakesTheFirstThatSuitsBothGpuAndDriver) {
  with_wheels({mock_wheel(13), mock_wheel(12)}, [] {
    EXPECT_EQ(jit::find_nvrtc({.arch = 90, .driver_version = 13000}).path, mock_nvrtc(13));
    // An older minor release of the driver will do; an older major one will not.
    EXPECT_EQ(jit::find_nvrtc({.arch = 90, .driver_version = 12000}).path, mock_nvrtc(12));
  });
  with_wheels({mock_wheel(12), mock_wheel(13)}, [] {
    EXPECT_EQ(jit::find_nvrtc({.arch = 90, .driver_version = 13000}).path, mock_nvrtc(12));
    EXPECT_EQ(jit::find_nvrtc({.arch = 100, .driver_version = 13000}).path, mock_nvrtc(13));
  });
}

TEST_F(FindNvrtc, PrefersOneAlreadyLoadedAndObeysTheSetting) {
  with_wheels({mock_wheel(13)}, [] {
    ASSERT_NE(dlopen(mock_nvrtc(12).c_str(), RTLD_NOW), nullptr);
    EXPECT_EQ(jit::find_nvrtc({}).path, mock_nvrtc(12));
  });
  with_wheels({mock_wheel(13)}, [] {
    ASSERT_NE(dlopen(mock_nvrtc(13).c_str(), RTLD_NOW), nullptr);
    use_mock_nvrtc(12);
    EXPECT_EQ(jit::find_nvrtc({}).path, mock_nvrtc(12));
  });
}

TEST_F(FindNvrtc, LooksInWheelsThenCondaThenTheToolkitAndNeverInTheWorkingFolder) {
  const std::vector<std::string> expected = {
      folder / "env/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
      folder / "env/lib/libnvrtc.so.12", folder / "conda/lib/libnvrtc.so.13",
      folder / "toolkit/lib64/libnvrtc.so.13"};
  const auto plant = [](const fs::path& file) {
    fs::create_directories(file.parent_path());
    fs::create_symlink(mock_nvrtc(13), file);
  };
  for (const std::string& file : expected) plant(file);
  plant(folder / "nvidia/cu13/lib/libnvrtc.so.13");
  plant(folder / "lib/libnvrtc.so.13");
  in_child([&] {
    fs::current_path(folder);
    setenv("CONDA_PREFIX", (folder / "conda").c_str(), 1);
    setenv("CUDA_HOME", (folder / "toolkit").c_str(), 1);
    unsetenv("CUDA_PATH");
    std::vector<std::string> places =
        jit::nvrtc_places({"", folder / "env/lib/python3.12/site-packages"});
    EXPECT_EQ(places.back(), "libnvrtc.so.12");
    std::erase_if(places, [](const std::string& place) {
      return place.starts_with("/usr/") || place.starts_with("/opt/") || !contains(place, "/");
    });
    EXPECT_EQ(places, expected);
  });
}

TEST_F(FindNvrtc, SaysWhatItPassedOver) {
  with_wheels({mock_wheel(13), mock_wheel(12)}, [] {
    expect_error(ErrorKind::unavailable,
                 {"(13.0) is newer than the driver", "(12.4) cannot compile for sm_990",
                  "pip install -U nvidia-cuda-nvrtc-cu12"},
                 [] { jit::find_nvrtc({.arch = 990, .driver_version = 12080}); });
    setenv("SOFTLIGHT_NVRTC", "libm.so.6", 1);
    expect_error(ErrorKind::unavailable, {"SOFTLIGHT_NVRTC", "libm.so.6 is not NVRTC"},
                 [] { jit::find_nvrtc({}); });
  });
}

TEST_F(FindNvrtc, GivesEachReleaseOnlyTheOptionsThatItKnows) {
  for (const int major : {12, 13}) {
    in_child([&] {
      use_mock_nvrtc(major);
      const std::string cubin = jit::compile(small_kernel(), {.arch = 89}).cubin;
      EXPECT_PRED2(contains, cubin, "--gpu-architecture=sm_89 --std=c++20");
      EXPECT_PRED2(contains, cubin, "--fmad=false");
      EXPECT_EQ(contains(cubin, "--no-cache"), major == 13);
    });
  }
}

using MockNvrtc = Sandbox;

TEST_F(MockNvrtc, CompilesTheNewestCubinThatRunsOnTheGpu) {
  in_child([] {
    use_mock_nvrtc();
    for (const auto& [gpu, cubin] :
         {std::pair{121, 120}, {120, 120}, {103, 100}, {101, 101}, {89, 89}, {88, 86}, {87, 87}}) {
      EXPECT_PRED2(contains, jit::cached_cubin(small_kernel(), {.arch = gpu}),
                   "=sm_" + std::to_string(cubin) + " ");
    }
    expect_error(ErrorKind::unavailable, {"cannot compile for sm_110"},
                 [] { jit::cached_cubin(small_kernel(), {.arch = 110}); });
  });
}

TEST_F(MockNvrtc, CompilesABadKernelOnceUnlessMemoryRanOut) {
  in_child([] {
    use_mock_nvrtc();
    use_mock_driver();
    const auto compiles_in_three_loads = [](const std::string& text, ErrorKind kind) {
      const int before = mock_compiles();
      for (int load = 0; load < 3; ++load) {
        expect_error(kind, {"failed on kernel bad"},
                     [&] { cuda::system_gpu(1).load({.name = "bad", .text = text}); });
      }
      return mock_compiles() - before;
    };
    EXPECT_EQ(compiles_in_three_loads("#error one", ErrorKind::device), 1);
    EXPECT_EQ(compiles_in_three_loads("#error another", ErrorKind::device), 1);
    EXPECT_EQ(compiles_in_three_loads("#exhaust", ErrorKind::memory), 3);
    EXPECT_NE(cuda::system_gpu(1).load(small_kernel()), nullptr);
  });
}

class RealNvrtc : public Sandbox {
 protected:
  void with_nvrtc(const std::function<void()>& body) const {
    in_child([&] {
      if (const std::string why = lacks_nvrtc(); !why.empty()) GTEST_SKIP() << why;
      body();
    });
  }
};

TEST_F(RealNvrtc, CompilesAgainstTheEmbeddedHeadersWithoutStartingCuda) {
  with_nvrtc([] {
    cuda::KernelSource source = small_kernel();
    source.text =
        "#include \"core/maths/row.hpp\"\n#include \"core/maths/row.hpp\"\n" + source.text;
    for (const int arch : {75, 90}) {
      const jit::Compiled compiled = jit::compile(source, {.arch = arch});
      EXPECT_TRUE(compiled.cubin.starts_with("\177ELF"));
      EXPECT_PRED2(contains, compiled.log, "'twice' for 'sm_" + std::to_string(arch));
      EXPECT_PRED2(contains, compiled.log, " 0 bytes spill stores");
    }
    EXPECT_EQ(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), nullptr);
  });
}

TEST_F(RealNvrtc, ThrowsTheLogOfABadKernelAndCachesNothing) {
  with_nvrtc([] {
    expect_error(ErrorKind::device, {"broken", "no_such_name"}, [] {
      jit::cached_cubin({.name = "broken", .text = "int broken = no_such_name;"}, {.arch = 90});
    });
  });
  EXPECT_TRUE(cache_files().empty());
}

TEST_F(RealNvrtc, CompilesInThreadsAndInForkedChildrenOfAProcessThatHasCompiled) {
  with_nvrtc([&] {
    const std::string cubin = jit::compile(small_kernel(), {.arch = 90}).cubin;
    in_children(4, [&] {
      const auto check = [&] { EXPECT_EQ(jit::cached_cubin(small_kernel(), {.arch = 90}), cubin); };
      std::thread other(check);
      check();
      other.join();
    });
    EXPECT_EQ(cache_files().size(), 1);
  });
}

}  // namespace
}  // namespace softlight::test
