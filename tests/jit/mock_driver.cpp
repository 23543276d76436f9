// A libcuda.so.1 that runs nothing, and refuses what the real one documents that it refuses.
#include "jit/mock_driver.hpp"

#include <cstdio>
#include <cstring>
#include <list>
#include <utility>

namespace softlight::cuda::jit::mock {
namespace {

constexpr Result invalid_value = 1;
constexpr Result invalid_context = 201;
constexpr Result invalid_handle = 400;
constexpr Result not_found = 500;
constexpr Result not_supported = 801;
constexpr Result capture_unsupported = 900;
constexpr Result invalid_cluster_size = 912;

/// A kernel, or else its function in one context.
struct Code {
  Module* module;
  ContextId context = 0;
};

Driver state;
std::list<Module> modules;
std::list<Code> codes;
ContextId last_id = 0;
thread_local std::vector<Context*> stack;
thread_local int capture_mode = 0;

Context* current() { return stack.empty() ? nullptr : stack.back(); }
bool breaks_capture() { return state.capturing && capture_mode != capture_mode_relaxed; }

template <class Out, class Value>
Result give(Out* out, Value value) {
  *out = value;
  return success;
}

Result cuInit(unsigned /*flags*/) {
  ++state.starts;
  return state.init_result;
}
Result cuDriverGetVersion(int* version) { return give(version, state.version); }
Result cuGetErrorName(Result /*result*/, const char** name) { return give(name, "MOCK_ERROR"); }
Result cuGetErrorString(Result /*result*/, const char** text) { return give(text, "as asked"); }
Result cuDeviceGetCount(int* count) { return give(count, state.devices.size()); }
Result cuDeviceGet(int* device, int index) { return give(device, index); }

Result cuDeviceGetName(char* name, int size, int device) {
  return std::snprintf(name, size, "Mock GPU %d", device) > 0 ? success : invalid_value;
}

Result cuDeviceGetAttribute(int* value, int which, int index) {
  const Device& device = state.devices.at(index);
  for (const auto& [attribute, answer] : {std::pair{device_max_threads_per_block, 1024},
                                          {device_max_grid_x, INT32_MAX},
                                          {device_multiprocessors, 132},
                                          {device_threads_per_multiprocessor, 2048},
                                          {device_arch_major, device.arch / 10},
                                          {device_arch_minor, device.arch % 10},
                                          {device_shared_per_block_opt_in, shared_opt_in},
                                          {device_has_clusters, device.largest_cluster > 0}}) {
    if (attribute == which) return give(value, answer);
  }
  return invalid_value;
}

Result cuDevicePrimaryCtxRetain(void** context, int device) {
  if (breaks_capture()) return capture_unsupported;
  const std::scoped_lock lock(state.mutex);
  state.primary.at(device).destroyed = false;
  return give(context, &state.primary.at(device));
}

Result cuCtxGetCurrent(void** context) { return give(context, current()); }

Result cuCtxGetDevice(int* device) {
  if (stack.empty()) return invalid_context;
  return current()->destroyed ? error_context_destroyed : give(device, current()->device);
}

Result cuCtxGetId(void* handle, ContextId* id) {
  Context* context = handle == nullptr ? current() : static_cast<Context*>(handle);
  if (context == nullptr) return invalid_context;
  const std::scoped_lock lock(state.mutex);
  if (context->destroyed) return error_context_destroyed;
  if (context->id == 0) context->id = ++last_id;
  return give(id, context->id);
}

Result cuCtxFromGreenCtx(void** context, void* green) { return give(context, green); }

Result cuCtxGetDevResource(void* handle, DeviceResource* resource, int type) {
  const Context& context = *static_cast<Context*>(handle);
  if (type != resource_multiprocessors) return invalid_value;
  return give(&resource->multiprocessors, context.is_green() ? context.multiprocessors : 132);
}

Result cuCtxPushCurrent(void* context) {
  if (context == nullptr) return invalid_value;
  stack.push_back(static_cast<Context*>(context));
  return success;
}

Result cuCtxPopCurrent(void** context) {
  if (stack.empty()) return invalid_context;
  *context = current();
  stack.pop_back();
  return success;
}

bool is_default(void* stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= last_default_stream;
}

Context* context_of(void* stream) {
  return is_default(stream) ? current() : static_cast<Stream*>(stream)->context;
}

Result cuStreamGetCtx(void* stream, void** handle) {
  Context* context = context_of(stream);
  if (context == nullptr) return invalid_context;
  const bool refuses = state.version >= 12050 && state.version < 13000;
  return refuses && context->is_green() && !is_default(stream) ? not_supported
                                                               : give(handle, context);
}

Result cuStreamGetCtx_v2(void* stream, void** regular, void** green) {
  Context* context = context_of(stream);
  if (context == nullptr) return invalid_context;
  *green = context->is_green() ? context : nullptr;
  return give(regular, context->is_green() ? &state.primary.at(context->device) : context);
}

Result cuStreamIsCapturing(void* stream, int* status) {
  return give(status, !is_default(stream) && static_cast<Stream*>(stream)->capturing);
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return success;
}

Result cuLibraryLoadData(void** library, const void* code, int*, void**, unsigned, int*, void**,
                         unsigned) {
  if (breaks_capture()) return capture_unsupported;
  const std::scoped_lock lock(state.mutex);
  return give(library, &modules.emplace_back(Module{.cubin = static_cast<const char*>(code)}));
}

Result cuLibraryGetKernel(void** kernel, void* library, const char* name) {
  auto* module = static_cast<Module*>(library);
  if (module->cubin.find(name) == std::string::npos) return not_found;
  const std::scoped_lock lock(state.mutex);
  return give(kernel, &codes.emplace_back(Code{module}));
}

Result cuKernelSetAttribute(int which, int value, void* kernel, int /*device*/) {
  Module& module = *static_cast<Code*>(kernel)->module;
  if (which == kernel_non_portable_cluster) return give(&module.non_portable_cluster, value);
  if (which != kernel_max_dynamic_shared || value > shared_opt_in) return invalid_value;
  return give(&module.max_dynamic_shared, value);
}

Result cuKernelGetFunction(void** function, void* kernel) {
  if (breaks_capture()) return capture_unsupported;
  ContextId id = 0;
  if (const Result result = cuCtxGetId(nullptr, &id)) return result;
  const std::scoped_lock lock(state.mutex);
  return give(function, &codes.emplace_back(Code{static_cast<Code*>(kernel)->module, id}));
}

int largest_cluster(const Module& module, const Context& context) {
  const int largest = context.is_green() ? context.largest_cluster
                                         : state.devices.at(context.device).largest_cluster;
  return module.non_portable_cluster ? largest : std::min(largest, 8);
}

Result cuOccupancyMaxPotentialClusterSize(int* size, void* function, const LaunchConfig* config) {
  if (stack.empty()) return invalid_context;
  ++state.cluster_queries;
  return give(size,
              largest_cluster(*static_cast<Code*>(function)->module, *context_of(config->stream)));
}

Result cuLaunchKernelEx(const LaunchConfig* config, void* kernel, void** parameters, void**) {
  if (state.launch_result != success) return state.launch_result;
  Context* context = context_of(config->stream);
  ContextId id = 0;
  if (const Result result = cuCtxGetId(context, &id)) return result;
  const Code& code = *static_cast<Code*>(kernel);
  if (code.context != 0 && code.context != id) return invalid_handle;
  const Module& module = *code.module;
  if (std::cmp_greater(config->shared_bytes, module.max_dynamic_shared)) return invalid_value;
  std::array<unsigned, 3> cluster{};
  bool starts_early = false;
  for (unsigned at = 0; at < config->attribute_count; ++at) {
    const LaunchAttribute& attribute = config->attributes[at];
    if (attribute.id == launch_programmatic_serialization) {
      starts_early = attribute.value[0] == 1;
      continue;
    }
    if (attribute.id != launch_cluster_dimension) return invalid_value;
    std::memcpy(cluster.data(), attribute.value.data(), sizeof cluster);
    if (std::cmp_greater(cluster[0], largest_cluster(module, *context)) ||
        config->grid[0] % cluster[0] != 0) {
      return invalid_cluster_size;
    }
  }
  const std::scoped_lock lock(state.mutex);
  state.launches.push_back(
      {&module, context, code.context != 0, *config, cluster, parameters[0], starts_early});
  return success;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] Driver* mock_driver() { return &state; }

/// For tests in C.
extern "C" [[gnu::visibility("default")]] void* mock_stream_of_device_1() {
  static Stream stream{&state.primary[1]};
  return &stream;
}

extern "C" [[gnu::visibility("default")]] Result cuGetProcAddress_v2(const char* symbol,
                                                                     void** address, int version,
                                                                     std::uint64_t, int*) {
  if (version > state.version) return invalid_value;
  // Like the real one, it succeeds with a null address for a name that it does not know.
  *address = nullptr;
#define SOFTLIGHT_OFFER(name, since, ...)                                              \
  if (std::strcmp(symbol, #name) == 0 && version >= (since) && state.lacks != #name) { \
    *address = reinterpret_cast<void*>(static_cast<Result (*)(__VA_ARGS__)>(name));    \
  }
  SOFTLIGHT_DRIVER_FUNCTIONS(SOFTLIGHT_OFFER)
#undef SOFTLIGHT_OFFER
#define SOFTLIGHT_OFFER(member, name, since, ...)                                     \
  if (std::strcmp(symbol, #name) == 0 && version >= (since)) {                        \
    *address = reinterpret_cast<void*>(static_cast<Result (*)(__VA_ARGS__)>(member)); \
  }
  SOFTLIGHT_LATER_DRIVER_FUNCTIONS(SOFTLIGHT_OFFER)
#undef SOFTLIGHT_OFFER
  return success;
}

}  // namespace softlight::cuda::jit::mock
