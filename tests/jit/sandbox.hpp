// The driver and NVRTC are opened once a process, so each case runs in a forked child, with a
// folder and settings of its own. The test program itself never opens either.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>

#include "cuda/gpu.hpp"
#include "jit/mock_driver.hpp"
#include "softlight/error.hpp"
#include "softlight/info.hpp"
#include "softlight/prepare.hpp"

namespace softlight::test {

namespace fs = std::filesystem;
namespace jit = cuda::jit;
namespace mock = jit::mock;

class Sandbox : public testing::Test {
 public:
  Sandbox();
  ~Sandbox() override;

 protected:
  /// Runs `body` in `count` children at once; their failures and skips become this process's. Each
  /// starts with SOFTLIGHT_CACHE_DIR set to `folder`.
  void in_children(int count, const std::function<void()>& body) const;
  void in_child(const std::function<void()>& body) const { in_children(1, body); }
  /// Returns the child's wait status.
  int status_of_child(const std::function<void()>& body) const;

  [[nodiscard]] std::vector<fs::path> cache_files() const;

  fs::path folder;

 private:
  [[nodiscard]] pid_t start(const std::function<void()>& body) const;
};

class MockGpu : public Sandbox {
 protected:
  void with_mocks(const std::function<void(mock::Driver&)>& body) const;
};

/// A folder for `sys.path` that holds the mock NVRTC of CUDA 12 or 13, laid out like its wheel.
fs::path mock_wheel(int major);
fs::path mock_nvrtc(int major);
void use_mock_nvrtc(int major = 13);
/// Both for the mock in use.
int mock_compiles();
void set_mock_minor(int minor);

/// Loads the mock, so that it is what "libcuda.so.1" opens.
mock::Driver& use_mock_driver();

void* current_context();

cuda::KernelSource small_kernel(const std::string& name = "twice");
/// What a launch of that kernel is given.
inline constexpr int arguments = 0;

/// An array for a call that reads none.
inline View anywhere(DType dtype, const Dims& shape) { return {placeholder(), dtype, shape}; }

InfoItem info_item(const std::string& name);

bool contains(const std::string& text, const std::string& part);

/// Expects an Error of that kind whose message holds all the parts.
void expect_error(ErrorKind kind, const std::vector<std::string>& parts,
                  const std::function<void()>& call);

}  // namespace softlight::test
