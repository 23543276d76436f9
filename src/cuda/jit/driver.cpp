#include "cuda/jit/driver.hpp"

#include <dlfcn.h>

#include <array>

#include "cuda/jit/failures.hpp"
#include "cuda/jit/missing.hpp"

namespace softlight::cuda::jit {
namespace {

constexpr const char* install_driver =
    "Install NVIDIA's driver, release 525 or newer; in a container, pass the GPU in (docker run "
    "--gpus all)";
constexpr const char* after_fork =
    "CUDA cannot be used in a forked child once its parent has used it: start workers by spawning";

}  // namespace

Driver::Driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Missing(std::string("no CUDA driver was found (") + dlerror() + ")", install_driver);
  }
  get_proc_address_ = reinterpret_cast<GetProcAddress*>(dlsym(library, "cuGetProcAddress_v2"));
  if (get_proc_address_ == nullptr) {
    throw Missing("the CUDA driver is older than CUDA 12.0", install_driver);
  }
#define SOFTLIGHT_RESOLVE(name, since, ...) name = function<Result(__VA_ARGS__)>(#name);
  SOFTLIGHT_DRIVER_FUNCTIONS(SOFTLIGHT_RESOLVE)
#undef SOFTLIGHT_RESOLVE

  Result result = cuInit(0);
  if (result == success) result = cuDeviceGetCount(&device_count_);
  if (result == error_no_device || (result == success && device_count_ == 0)) {
    throw Missing("the CUDA driver sees no GPU",
                  "Check that nvidia-smi lists one and that CUDA_VISIBLE_DEVICES does not hide it");
  }
  if (result != success) {
    throw Missing("the CUDA driver did not start: " + describe(result),
                  result == error_not_initialized
                      ? after_fork
                      : "Check that nvidia-smi works; a driver update needs a reboot");
  }
  check(cuDriverGetVersion(&version_), "cuDriverGetVersion");
#define SOFTLIGHT_RESOLVE(member, name, since, ...) \
  if (version_ >= (since)) member = function<Result(__VA_ARGS__)>(#name, since);
  SOFTLIGHT_LATER_DRIVER_FUNCTIONS(SOFTLIGHT_RESOLVE)
#undef SOFTLIGHT_RESOLVE
}

void* Driver::address(const char* name, int release) const {
  void* found = nullptr;
  int status = 0;
  if (get_proc_address_(name, &found, release, 0, &status) != success || found == nullptr) {
    throw Missing(std::string("libcuda.so.1 lacks ") + name + ", so it is a stub or too old",
                  install_driver);
  }
  return found;
}

std::string Driver::describe(Result result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName(result, &name) != success || cuGetErrorString(result, &text) != success) {
    return "error " + std::to_string(result);
  }
  return std::string(name) + " (" + text + ")";
}

void Driver::fail(Result result, const char* call) const {
  std::string message = std::string(call) + " failed: " + describe(result);
  if (result == error_not_initialized) message += std::string(". ") + after_fork;
  throw Error(result == error_out_of_memory ? ErrorKind::memory : ErrorKind::device, message);
}

void Driver::check_index(int index) const {
  if (index < 0 || index >= device_count_) {
    throw Error(ErrorKind::value, "device index is " + std::to_string(index) + "; 0 to " +
                                      std::to_string(device_count_ - 1) + " are allowed");
  }
}

DeviceHandle Driver::device(int index) const {
  check_index(index);
  DeviceHandle handle = 0;
  check(cuDeviceGet(&handle, index), "cuDeviceGet");
  return handle;
}

int Driver::attribute(DeviceHandle device, int which) const {
  int value = 0;
  check(cuDeviceGetAttribute(&value, which, device), "cuDeviceGetAttribute");
  return value;
}

std::string Driver::name(DeviceHandle device) const {
  std::array<char, 256> text{};
  check(cuDeviceGetName(text.data(), text.size() - 1, device), "cuDeviceGetName");
  return text.data();
}

int Driver::arch(DeviceHandle device) const {
  return (10 * attribute(device, device_arch_major)) + attribute(device, device_arch_minor);
}

ContextHandle Driver::primary_context(DeviceHandle device) const {
  ContextHandle context = nullptr;
  check(cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
  return context;
}

const Driver& driver() {
  static const Driver instance = unless_failed_before("driver", [] { return Driver(); });
  return instance;
}

}  // namespace softlight::cuda::jit
