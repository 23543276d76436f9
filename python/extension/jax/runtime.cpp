#include "jax/runtime.hpp"

#include <atomic>
#include <cfenv>
#include <memory>
#include <utility>

#include "core/on_demand.hpp"

namespace softlight::python::jax {
namespace {

/// Whether an XLA function returned no error. Destroys the error if there is one.
bool succeeded(const XLA_FFI_CallFrame& frame, XLA_FFI_Error* error) {
  if (error == nullptr) return true;
  XLA_FFI_Error_Destroy_Args arguments{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  frame.api->XLA_FFI_Error_Destroy(&arguments);
  return false;
}

/// XLA's threads flush subnormal numbers to zero. The kernels must not, or a result would depend on
/// the library that asked for it.
struct ExactArithmetic {
  ExactArithmetic() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~ExactArithmetic() { std::fesetenv(&saved); }

  std::fenv_t saved{};
};

/// A parallel loop. XLA may start a helper late, or after the caller has returned. So each running
/// thread claims the next index, and the caller waits for the indices rather than for the helpers.
struct Loop {
  Loop(std::int64_t count, ParallelFor::Body body, void* task)
      : count(count), body(body), task(task) {}

  void work() {
    for (std::int64_t index = next++; index < count; index = next++) {
      body(task, index, index + 1);
      if (++finished == count) finished.notify_one();
    }
  }

  void wait() const {
    for (int seen = finished; seen < count; seen = finished) finished.wait(seen);
  }

  static void help(void* held) {
    const std::unique_ptr<std::shared_ptr<Loop>> loop(static_cast<std::shared_ptr<Loop>*>(held));
    const ExactArithmetic exact;
    (*loop)->work();
  }

  std::int64_t count;
  ParallelFor::Body body;
  void* task;
  std::atomic<std::int64_t> next = 0;
  std::atomic<int> finished = 0;
};

void parallel_for(void* user, std::int64_t count, ParallelFor::Body body, void* task) {
  const auto& frame = *static_cast<const XLA_FFI_CallFrame*>(user);
  const auto loop = std::make_shared<Loop>(count, body, task);
  for (std::int64_t helper = 1; helper < count; ++helper) {
    auto* held = new (std::nothrow) std::shared_ptr(loop);
    XLA_FFI_ThreadPool_Schedule_Args arguments{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE,
                                               nullptr, frame.ctx, Loop::help, held};
    if (held == nullptr || !succeeded(frame, frame.api->XLA_FFI_ThreadPool_Schedule(&arguments))) {
      delete held;
      break;  // the threads already working do the rest
    }
  }
  loop->work();
  loop->wait();
}

}  // namespace

void run_on_cpu(const XLA_FFI_CallFrame& frame, const Work& work) {
  const ExactArithmetic exact;
  std::int64_t threads = 0;
  XLA_FFI_ThreadPool_NumThreads_Args arguments{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
                                               nullptr, frame.ctx, &threads};
  const bool has_pool = succeeded(frame, frame.api->XLA_FFI_ThreadPool_NumThreads(&arguments));
  if (!has_pool || threads <= 1) return work({.threads = 1});
  void* const user = const_cast<XLA_FFI_CallFrame*>(&frame);
  work({.threads = static_cast<int>(threads), .parallel_for = {parallel_for, user}});
}

void run_on_gpu(const XLA_FFI_CallFrame& frame, const Work& work) {
  XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame.ctx, nullptr};
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                        frame.ctx, 0};
  if (!succeeded(frame, frame.api->XLA_FFI_Stream_Get(&stream)) ||
      !succeeded(frame, frame.api->XLA_FFI_DeviceOrdinal_Get(&device))) {
    throw Error(ErrorKind::device, "XLA gave this call no stream or no device");
  }
  // The workspace is freed as soon as the call is queued: XLA's allocator follows its stream.
  std::size_t held = 0;
  const auto release = [&](void* memory) {
    XLA_FFI_DeviceMemory_Free_Args arguments{XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE, nullptr,
                                             frame.ctx, std::exchange(held, 0), memory};
    succeeded(frame, frame.api->XLA_FFI_DeviceMemory_Free(&arguments));
  };
  std::unique_ptr<void, decltype(release)> workspace(nullptr, release);
  // The examples of a batch run one after another on one stream, so they share the workspace.
  const auto allocate = [&](std::size_t size) -> void* {
    constexpr std::size_t alignment = 16;
    if (size <= held) return workspace.get();
    workspace.reset();
    XLA_FFI_DeviceMemory_Allocate_Args arguments{XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE,
                                                 nullptr,
                                                 frame.ctx,
                                                 size,
                                                 alignment,
                                                 nullptr};
    if (!succeeded(frame, frame.api->XLA_FFI_DeviceMemory_Allocate(&arguments))) return nullptr;
    held = size;
    workspace.reset(arguments.data);
    return arguments.data;
  };
  run_on_demand(Device::cuda(device.device_ordinal), stream.stream, work, allocate);
}

}  // namespace softlight::python::jax
