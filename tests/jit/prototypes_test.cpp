// Our declarations of the driver and NVRTC against the toolkit's headers.
#include <gtest/gtest.h>

#ifndef SOFTLIGHT_CUDA_INCLUDE

TEST(Prototypes, MatchTheToolkit) { GTEST_SKIP() << "built without the CUDA toolkit's headers"; }

#else

#include <cudaTypedefs.h>
#include <nvrtc.h>

#include <fstream>
#include <type_traits>

#include "cuda/jit/nvrtc.hpp"
#include "jit/extra_driver_api.hpp"

namespace softlight::cuda::jit {
namespace {

/// Whether ours is passed as theirs is: an int for an enum, void for an opaque struct.
template <class Ours, class Theirs>
constexpr bool stands_for() {
  using A = std::remove_cv_t<Ours>;
  using B = std::remove_cv_t<Theirs>;
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    return stands_for<std::remove_pointer_t<A>, std::remove_pointer_t<B> >();
  } else if constexpr (std::is_integral_v<A> && (std::is_integral_v<B> || std::is_enum_v<B>)) {
    return sizeof(A) == sizeof(B);
  } else if constexpr (std::is_same_v<A, LaunchConfig>) {
    return std::is_same_v<B, CUlaunchConfig>;
  } else if constexpr (std::is_same_v<A, DeviceResource>) {
    return sizeof(A) == sizeof(B);
  } else {
    return std::is_same_v<A, B> || (std::is_void_v<A> && std::is_class_v<B>);
  }
}

template <class Ours, class Theirs>
constexpr bool same_call = false;
template <class A, class... As, class B, class... Bs>
  requires(sizeof...(As) == sizeof...(Bs))
constexpr bool same_call<A (*)(As...), B (*)(Bs...)> =
    stands_for<A, B>() && (stands_for<As, Bs>() && ...);

static_assert(!same_call<int (*)(int*), PFN_cuInit_v2000>);
static_assert(!same_call<int (*)(std::uint64_t), PFN_cuInit_v2000>);
static_assert(!same_call<int (*)(unsigned, int), PFN_cuInit_v2000>);

TEST(Prototypes, MatchTheToolkit) {
#define SOFTLIGHT_CHECK(name, since, ...) \
  EXPECT_TRUE((same_call<Result (*)(__VA_ARGS__), PFN_##name##_v##since>)) << #name;
  SOFTLIGHT_DRIVER_FUNCTIONS(SOFTLIGHT_CHECK)
  SOFTLIGHT_EXTRA_DRIVER_FUNCTIONS(SOFTLIGHT_CHECK)
#undef SOFTLIGHT_CHECK
  EXPECT_TRUE((same_call<GetProcAddress*, PFN_cuGetProcAddress_v12000>));
#define SOFTLIGHT_CHECK(name, ...) \
  EXPECT_TRUE((same_call<int (*)(__VA_ARGS__), decltype(&::name)>)) << #name;
  SOFTLIGHT_NVRTC_FUNCTIONS(SOFTLIGHT_CHECK)
#undef SOFTLIGHT_CHECK
}

#if CUDA_VERSION >= 12050
TEST(Prototypes, MatchTheToolkitForGreenContexts) {
#define SOFTLIGHT_CHECK(member, name, since, ...) \
  EXPECT_TRUE((same_call<Result (*)(__VA_ARGS__), PFN_##name##_v##since>)) << #name;
  SOFTLIGHT_LATER_DRIVER_FUNCTIONS(SOFTLIGHT_CHECK)
  SOFTLIGHT_GREEN_DRIVER_FUNCTIONS(SOFTLIGHT_CHECK)
#undef SOFTLIGHT_CHECK
  EXPECT_EQ(resource_multiprocessors, CU_DEV_RESOURCE_TYPE_SM);
  EXPECT_EQ(test::green_default_stream, CU_GREEN_CTX_DEFAULT_STREAM);
  EXPECT_EQ(offsetof(DeviceResource, multiprocessors), offsetof(CUdevResource, sm.smCount));
}
#endif

TEST(Prototypes, AreTheOnesThatTheDriverHandsOut) {
  std::ifstream header(SOFTLIGHT_CUDA_INCLUDE "/cudaTypedefs.h");
  if (!header) GTEST_SKIP() << "the CUDA toolkit's headers are not on this machine";
  std::string text;
  std::getline(header, text, '\0');
  const auto newest = [&](const std::string& name) {
    const std::string prefix = "*PFN_" + name + "_v";
    int found = 0;
    for (auto at = text.find(prefix); at != std::string::npos; at = text.find(prefix, at + 1)) {
      const std::string suffix = text.substr(at + prefix.size(), 8);
      const bool per_thread_stream = suffix.find('_') != std::string::npos;
      const int release = std::stoi(suffix);
      if (release <= api_version && !per_thread_stream) found = std::max(found, release);
    }
    return found;
  };
#define SOFTLIGHT_CHECK(name, since, ...) EXPECT_EQ(newest(#name), since);
  SOFTLIGHT_DRIVER_FUNCTIONS(SOFTLIGHT_CHECK)
  SOFTLIGHT_EXTRA_DRIVER_FUNCTIONS(SOFTLIGHT_CHECK)
#undef SOFTLIGHT_CHECK
}

TEST(Prototypes, HaveTheToolkitsConstants) {
  EXPECT_EQ(success, CUDA_SUCCESS);
  EXPECT_EQ(error_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(error_not_initialized, CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(error_no_device, CUDA_ERROR_NO_DEVICE);
  EXPECT_EQ(error_context_destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(capture_status_none, CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_EQ(last_default_stream, reinterpret_cast<std::uintptr_t>(CU_STREAM_PER_THREAD));
  EXPECT_GT(last_default_stream, reinterpret_cast<std::uintptr_t>(CU_STREAM_LEGACY));
  EXPECT_EQ(device_max_threads_per_block, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  EXPECT_EQ(device_max_grid_x, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  EXPECT_EQ(device_multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  EXPECT_EQ(device_threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  EXPECT_EQ(device_arch_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EXPECT_EQ(device_arch_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  EXPECT_EQ(device_shared_per_block_opt_in, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  EXPECT_EQ(device_has_clusters, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  EXPECT_EQ(kernel_max_dynamic_shared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  EXPECT_EQ(kernel_non_portable_cluster, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  EXPECT_EQ(launch_cluster_dimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  EXPECT_EQ(launch_programmatic_serialization,
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EXPECT_EQ(capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(test::capture_mode_global, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(test::stream_non_blocking, CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(nvrtc_out_of_memory, NVRTC_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(nvrtc_builtins_failure, NVRTC_ERROR_BUILTIN_OPERATION_FAILURE);
}

TEST(Prototypes, HaveTheToolkitsLayouts) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, id), offsetof(CUlaunchAttribute, id));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value.clusterDim.x));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, grid), offsetof(CUlaunchConfig, gridDimX));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

}  // namespace
}  // namespace softlight::cuda::jit

#endif
