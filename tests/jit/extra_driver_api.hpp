// Driver calls that only the tests make, in the form of SOFTLIGHT_DRIVER_FUNCTIONS.
#pragma once

#include <cstddef>

#include "cuda/jit/driver.hpp"

#define SOFTLIGHT_EXTRA_DRIVER_FUNCTIONS(X)                                      \
  X(cuCtxCreate, 11040, void**, void*, int, unsigned, int)                       \
  X(cuCtxSynchronize, 2000, void)                                                \
  X(cuDevicePrimaryCtxReset, 11000, int)                                         \
  X(cuMemAlloc, 3020, std::uintptr_t*, std::size_t)                              \
  X(cuMemcpyHtoD, 3020, std::uintptr_t, const void*, std::size_t)                \
  X(cuMemcpyDtoH, 3020, void*, std::uintptr_t, std::size_t)                      \
  X(cuMemcpyDtoDAsync, 3020, std::uintptr_t, std::uintptr_t, std::size_t, void*) \
  X(cuStreamCreate, 2000, void**, unsigned)                                      \
  X(cuLaunchHostFunc, 10000, void*, void (*)(void*), void*)                      \
  X(cuStreamBeginCapture, 10010, void*, int)                                     \
  X(cuStreamEndCapture, 10000, void*, void**)                                    \
  X(cuGraphInstantiateWithFlags, 11040, void**, void*, unsigned long long)       \
  X(cuGraphLaunch, 10000, void*, void*)

// In the form of SOFTLIGHT_LATER_DRIVER_FUNCTIONS.
#define SOFTLIGHT_GREEN_DRIVER_FUNCTIONS(X)                                                      \
  X(cuDevSmResourceSplitByCount, cuDevSmResourceSplitByCount, 12040, cuda::jit::DeviceResource*, \
    unsigned*, const cuda::jit::DeviceResource*, cuda::jit::DeviceResource*, unsigned, unsigned) \
  X(cuDeviceGetDevResource, cuDeviceGetDevResource, 12040, int, cuda::jit::DeviceResource*, int) \
  X(cuDevResourceGenerateDesc, cuDevResourceGenerateDesc, 12040, void**,                         \
    cuda::jit::DeviceResource*, unsigned)                                                        \
  X(cuGreenCtxCreate, cuGreenCtxCreate, 12040, void**, void*, int, unsigned)                     \
  X(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, void*)

namespace softlight::test {

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr int capture_mode_global = 0;
inline constexpr unsigned green_default_stream = 1;

/// Throws unless the call succeeds.
template <class Signature>
struct CheckedCall;
template <class... Parameters>
struct CheckedCall<void(Parameters...)> {
  void operator()(Parameters... arguments) const {
    const cuda::jit::Driver& driver = cuda::jit::driver();
    driver.check(driver.function<cuda::jit::Result(Parameters...)>(name, release)(arguments...),
                 name);
  }
  const char* name;
  int release = cuda::jit::api_version;
};

namespace cu {
#define SOFTLIGHT_DECLARE(name, since, ...) \
  inline constexpr CheckedCall<void(__VA_ARGS__)> name = {#name};
SOFTLIGHT_EXTRA_DRIVER_FUNCTIONS(SOFTLIGHT_DECLARE)
#undef SOFTLIGHT_DECLARE
#define SOFTLIGHT_DECLARE(member, name, since, ...) \
  inline constexpr CheckedCall<void(__VA_ARGS__)> member = {#name, since};
SOFTLIGHT_GREEN_DRIVER_FUNCTIONS(SOFTLIGHT_DECLARE)
#undef SOFTLIGHT_DECLARE
}  // namespace cu

}  // namespace softlight::test
