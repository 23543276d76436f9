// What the tests of the real NVRTC share.
#pragma once

#include <gtest/gtest.h>

#include <set>

#include "cuda/jit/compiler.hpp"
#include "support/required.hpp"

namespace softlight::test {

/// Compiles what it is asked to load, expects no warning and no spill, and runs nothing.
class CompilingGpu final : public cuda::Gpu {
 public:
  explicit CompilingGpu(const cuda::DeviceInfo& device) : device_(device) {}

  [[nodiscard]] const cuda::DeviceInfo& info() const override { return device_; }

  std::unique_ptr<cuda::Kernel> load(const cuda::KernelSource& source) override {
    const auto [cubin, log] = cuda::jit::compile(source, {.arch = device_.arch});
    EXPECT_TRUE(cubin.starts_with("\177ELF") && log.find("warning") == std::string::npos &&
                log.find(" 0 bytes stack frame, 0 bytes spill stores") != std::string::npos)
        << source.text << log;
    EXPECT_LE(source.shared_bytes, device_.shared_per_block) << source.text;
    names.insert(source.name);
    return std::make_unique<Idle>();
  }

  std::set<std::string> names;

 private:
  struct Idle final : cuda::Kernel {
    void launch(std::int64_t, const void*, void*) const override {}
  };

  cuda::DeviceInfo device_;
};

class NeedsNvrtc : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = lacks_nvrtc(); !why.empty()) GTEST_SKIP() << why;
  }

  /// Releases before 12.8 know no Blackwell.
  static bool knows(const cuda::DeviceInfo& device) {
    return device.arch < 100 || cuda::jit::find_nvrtc({}).version >= 12080;
  }
};

}  // namespace softlight::test
