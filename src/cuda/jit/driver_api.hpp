// The part of the CUDA driver API that softlight calls, so that no toolkit is needed to build.
// tests/jit/prototypes_test.cpp checks all of it against the toolkit's headers.
#pragma once

#include <array>
#include <cstdint>

namespace softlight::cuda::jit {

/// Entry points are resolved as they stood in this release, whatever the driver's own.
inline constexpr int api_version = 12000;

using Result = int;
using DeviceHandle = int;
using ContextHandle = void*;
using GreenContextHandle = void*;
using ContextId = unsigned long long;
using StreamHandle = void*;
using LibraryHandle = void*;
using KernelHandle = void*;
using FunctionHandle = void*;

inline constexpr Result success = 0;
inline constexpr Result error_out_of_memory = 2;
inline constexpr Result error_not_initialized = 3;
inline constexpr Result error_no_device = 100;
inline constexpr Result error_context_destroyed = 709;

/// Stream handles up to this one (null, legacy, per-thread) belong to the current context.
inline constexpr std::uintptr_t last_default_stream = 2;

inline constexpr int device_max_threads_per_block = 1;
inline constexpr int device_max_grid_x = 5;
inline constexpr int device_multiprocessors = 16;
inline constexpr int device_threads_per_multiprocessor = 39;
inline constexpr int device_arch_major = 75;
inline constexpr int device_arch_minor = 76;
inline constexpr int device_shared_per_block_opt_in = 97;
inline constexpr int device_has_clusters = 120;

inline constexpr int kernel_max_dynamic_shared = 8;
inline constexpr int kernel_non_portable_cluster = 14;

inline constexpr int launch_cluster_dimension = 4;
inline constexpr int launch_programmatic_serialization = 6;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr int capture_status_none = 0;
inline constexpr int resource_multiprocessors = 1;

struct alignas(8) DeviceResource {
  std::array<unsigned, 24> head = {};
  unsigned multiprocessors = 0;
  std::array<unsigned, 11> rest = {};
};

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  StreamHandle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// Exported as cuGetProcAddress_v2.
using GetProcAddress = Result(const char*, void**, int, std::uint64_t, int*);

// X(name, the release that gave it this signature, parameters...); each returns a Result.
#define SOFTLIGHT_DRIVER_FUNCTIONS(X)                                                            \
  X(cuInit, 2000, unsigned)                                                                      \
  X(cuDriverGetVersion, 2020, int*)                                                              \
  X(cuGetErrorName, 6000, Result, const char**)                                                  \
  X(cuGetErrorString, 6000, Result, const char**)                                                \
  X(cuDeviceGetCount, 2000, int*)                                                                \
  X(cuDeviceGet, 2000, DeviceHandle*, int)                                                       \
  X(cuDeviceGetName, 2000, char*, int, DeviceHandle)                                             \
  X(cuDeviceGetAttribute, 2000, int*, int, DeviceHandle)                                         \
  X(cuDevicePrimaryCtxRetain, 7000, ContextHandle*, DeviceHandle)                                \
  X(cuCtxGetCurrent, 4000, ContextHandle*)                                                       \
  X(cuCtxGetDevice, 2000, DeviceHandle*)                                                         \
  X(cuCtxGetId, 12000, ContextHandle, ContextId*)                                                \
  X(cuCtxPushCurrent, 4000, ContextHandle)                                                       \
  X(cuCtxPopCurrent, 4000, ContextHandle*)                                                       \
  X(cuStreamGetCtx, 9020, StreamHandle, ContextHandle*)                                          \
  X(cuStreamIsCapturing, 10000, StreamHandle, int*)                                              \
  X(cuThreadExchangeStreamCaptureMode, 10010, int*)                                              \
  X(cuLibraryLoadData, 12000, LibraryHandle*, const void*, int*, void**, unsigned, int*, void**, \
    unsigned)                                                                                    \
  X(cuLibraryGetKernel, 12000, KernelHandle*, LibraryHandle, const char*)                        \
  X(cuKernelSetAttribute, 12000, int, int, KernelHandle, DeviceHandle)                           \
  X(cuKernelGetFunction, 12000, FunctionHandle*, KernelHandle)                                   \
  X(cuOccupancyMaxPotentialClusterSize, 11070, int*, FunctionHandle, const LaunchConfig*)        \
  X(cuLaunchKernelEx, 11060, const LaunchConfig*, FunctionHandle, void**, void**)

// For green contexts: X(member, name, release, parameters...). Each is resolved as it stood in that
// release, and is null under an older driver.
#define SOFTLIGHT_LATER_DRIVER_FUNCTIONS(X)                                               \
  X(cuCtxFromGreenCtx, cuCtxFromGreenCtx, 12040, ContextHandle*, GreenContextHandle)      \
  X(cuCtxGetDevResource, cuCtxGetDevResource, 12040, ContextHandle, DeviceResource*, int) \
  X(cuStreamGetCtx_v2, cuStreamGetCtx, 12050, StreamHandle, ContextHandle*, GreenContextHandle*)

struct DriverApi {
#define SOFTLIGHT_MEMBER(name, since, ...) Result (*name)(__VA_ARGS__) = nullptr;
  SOFTLIGHT_DRIVER_FUNCTIONS(SOFTLIGHT_MEMBER)
#undef SOFTLIGHT_MEMBER
#define SOFTLIGHT_MEMBER(member, name, since, ...) Result (*member)(__VA_ARGS__) = nullptr;
  SOFTLIGHT_LATER_DRIVER_FUNCTIONS(SOFTLIGHT_MEMBER)
#undef SOFTLIGHT_MEMBER
};

}  // namespace softlight::cuda::jit
