#include "jit/sandbox.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "cuda/jit/driver.hpp"

namespace softlight::test {
namespace {

constexpr int skipped = 77;
constexpr unsigned seconds_until_stuck = 120;

/// Beside the test program, so that both can be copied to another machine.
fs::path mock_folder() { return fs::read_symlink("/proc/self/exe").parent_path() / "mocks"; }

template <class Signature>
Signature* symbol(const fs::path& file, const char* name) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Signature*>(dlsym(library, name));
}

int wait_for(pid_t child) {
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

}  // namespace

Sandbox::Sandbox() {
  std::string name = fs::temp_directory_path() / "softlight-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  folder = name;
}

Sandbox::~Sandbox() {
  std::error_code ignored;
  fs::permissions(folder, fs::perms::owner_all, ignored);
  fs::remove_all(folder, ignored);
}

pid_t Sandbox::start(const std::function<void()>& body) const {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child > 0) return child;
  alarm(seconds_until_stuck);
  setenv("SOFTLIGHT_CACHE_DIR", folder.c_str(), 1);
  for (const char* name : {"SOFTLIGHT_CACHE_MB", "SOFTLIGHT_PRINT_PLAN", "SOFTLIGHT_DUMP_DIR"}) {
    unsetenv(name);
  }
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  if (HasFailure()) _exit(1);
  _exit(IsSkipped() ? skipped : 0);
}

void Sandbox::in_children(int count, const std::function<void()>& body) const {
  std::vector<pid_t> children(count);
  for (pid_t& child : children) child = start(body);
  bool skip = false;
  for (const pid_t child : children) {
    const int status = wait_for(child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == skipped) {
      skip = true;
    } else {
      EXPECT_EQ(status, 0) << "the child failed";
    }
  }
  if (skip) GTEST_SKIP();
}

int Sandbox::status_of_child(const std::function<void()>& body) const {
  return wait_for(start(body));
}

std::vector<fs::path> Sandbox::cache_files() const {
  std::error_code none_yet;
  return {fs::directory_iterator(folder / "kernels", none_yet), fs::directory_iterator()};
}

void MockGpu::with_mocks(const std::function<void(mock::Driver&)>& body) const {
  in_child([&] {
    use_mock_nvrtc();
    body(use_mock_driver());
  });
}

fs::path mock_wheel(int major) { return mock_folder() / ("wheel" + std::to_string(major)); }

fs::path mock_nvrtc(int major) {
  return mock_wheel(major) /
         (major == 12 ? "nvidia/cuda_nvrtc/lib/libnvrtc.so.12" : "nvidia/cu13/lib/libnvrtc.so.13");
}

void use_mock_nvrtc(int major) { setenv("SOFTLIGHT_NVRTC", mock_nvrtc(major).c_str(), 1); }

int mock_compiles() { return symbol<int()>(std::getenv("SOFTLIGHT_NVRTC"), "mock_compiles")(); }

void set_mock_minor(int minor) {
  symbol<void(int)>(std::getenv("SOFTLIGHT_NVRTC"), "mock_set_minor")(minor);
}

mock::Driver& use_mock_driver() {
  return *symbol<mock::Driver*()>(mock_folder() / "libcuda.so.1", "mock_driver")();
}

void* current_context() {
  void* context = nullptr;
  jit::driver().check(jit::driver().cuCtxGetCurrent(&context), "cuCtxGetCurrent");
  return context;
}

cuda::KernelSource small_kernel(const std::string& name) {
  return {.name = name,
          .text = "extern \"C\" __global__ void " + name + "(float* x) { x[threadIdx.x] *= 2; }\n",
          .threads = 64};
}

InfoItem info_item(const std::string& name) {
  for (const InfoItem& item : info()) {
    if (item.name == name) return item;
  }
  throw std::runtime_error("info() has no " + name);
}

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

void expect_error(ErrorKind kind, const std::vector<std::string>& parts,
                  const std::function<void()>& call) {
  try {
    call();
    ADD_FAILURE() << "no error; expected one with " << testing::PrintToString(parts);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    for (const std::string& part : parts) EXPECT_PRED2(contains, error.what(), part);
  }
}

}  // namespace softlight::test
