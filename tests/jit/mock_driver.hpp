// What the mock libcuda.so.1 pretends to be and what it has seen.
#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/jit/driver_api.hpp"

namespace softlight::cuda::jit::mock {

/// A green context has limits of its own, and is its own green handle.
struct Context {
  int device = 0;
  int multiprocessors = 0;  // 0 unless it is green
  int largest_cluster = 0;
  ContextId id = 0;  // given when it is first asked for
  bool destroyed = false;

  [[nodiscard]] bool is_green() const { return multiprocessors > 0; }
};

struct Stream {
  Context* context = nullptr;
  bool capturing = false;
};

struct Module {
  std::string cubin;
  int max_dynamic_shared = 48 << 10;
  bool non_portable_cluster = false;
};

struct Launch {
  const Module* module;
  Context* context;  // that it ran in
  bool by_function;  // and not by the kernel, which the driver has to look up
  LaunchConfig config;
  std::array<unsigned, 3> cluster;  // zeros without the attribute
  const void* arguments;
  bool starts_early;
};

struct Device {
  int arch = 90;
  int largest_cluster = 16;  // 0 without clusters
};

inline constexpr int shared_opt_in = 227 << 10;

struct Driver {
  int version = 13000;
  Result init_result = success;
  Result launch_result = success;
  std::string lacks;  // an entry point
  std::vector<Device> devices = {{}, {.arch = 80, .largest_cluster = 0}};
  /// As while a graph is captured: set-up calls fail outside the relaxed mode.
  bool capturing = false;

  std::array<Context, 2> primary = {Context{0}, Context{1}};
  std::mutex mutex;
  std::vector<Launch> launches;
  int starts = 0;  // calls of cuInit
  int cluster_queries = 0;

  /// As cudaDeviceReset does. The primary context keeps its handle, and stays current.
  void reset(int device) { primary.at(device) = {.device = device, .destroyed = true}; }
};

}  // namespace softlight::cuda::jit::mock
