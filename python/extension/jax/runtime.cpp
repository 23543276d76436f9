#include "jax/runtime.hpp"

#include <atomic>
#include <memory>

namespace softlight::python::jax {
namespace {

/// Takes what a function of XLA's returned.
bool succeeded(const XLA_FFI_CallFrame& frame, XLA_FFI_Error* error) {
  if (error == nullptr) return true;
  XLA_FFI_Error_Destroy_Args arguments{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  frame.api->XLA_FFI_Error_Destroy(&arguments);
  return false;
}

/// XLA may start a task late, or only after the caller has returned. So whoever is there takes the
/// next index, and the caller waits only for those that were taken.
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

}  // namespace

ExactArithmetic::ExactArithmetic() {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
}

ExactArithmetic::~ExactArithmetic() { std::fesetenv(&saved_); }

Context CpuRuntime::context() {
  std::int64_t threads = 0;
  XLA_FFI_ThreadPool_NumThreads_Args arguments{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
                                               nullptr, frame_.ctx, &threads};
  const bool has_pool = succeeded(frame_, frame_.api->XLA_FFI_ThreadPool_NumThreads(&arguments));
  if (!has_pool || threads <= 1) return {.threads = 1};
  return {.threads = static_cast<int>(threads), .parallel_for = {parallel_for, this}};
}

void CpuRuntime::parallel_for(void* self, std::int64_t count, ParallelFor::Body body, void* task) {
  const XLA_FFI_CallFrame& frame = static_cast<CpuRuntime*>(self)->frame_;
  const auto loop = std::make_shared<Loop>(count, body, task);
  for (std::int64_t helper = 1; helper < count; ++helper) {
    auto* held = new (std::nothrow) std::shared_ptr(loop);
    XLA_FFI_ThreadPool_Schedule_Args arguments{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE,
                                               nullptr, frame.ctx, Loop::help, held};
    if (held == nullptr || !succeeded(frame, frame.api->XLA_FFI_ThreadPool_Schedule(&arguments))) {
      delete held;
      break;  // those who are there do the rest
    }
  }
  loop->work();
  loop->wait();
}

Context CudaRuntime::context() {
  XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame_.ctx, nullptr};
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                        frame_.ctx, 0};
  if (!succeeded(frame_, frame_.api->XLA_FFI_Stream_Get(&stream)) ||
      !succeeded(frame_, frame_.api->XLA_FFI_DeviceOrdinal_Get(&device))) {
    throw Error(ErrorKind::device, "XLA gave this call no stream or no device");
  }
  return {.device = Device::cuda(device.device_ordinal),
          .stream = stream.stream,
          .workspace = {.allocate = allocate_workspace, .user = this}};
}

/// The examples of a batch run one after another on one stream, so they share it.
void* CudaRuntime::allocate_workspace(void* self, std::size_t size) {
  constexpr std::size_t alignment = 16;
  auto& runtime = *static_cast<CudaRuntime*>(self);
  if (size <= runtime.workspace_size_) return runtime.workspace_;
  runtime.free_workspace();
  const XLA_FFI_CallFrame& frame = runtime.frame_;
  XLA_FFI_DeviceMemory_Allocate_Args arguments{
      XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE, nullptr, frame.ctx, size, alignment, nullptr};
  if (!succeeded(frame, frame.api->XLA_FFI_DeviceMemory_Allocate(&arguments))) return nullptr;
  runtime.workspace_size_ = size;
  return runtime.workspace_ = arguments.data;
}

void CudaRuntime::free_workspace() {
  if (workspace_ == nullptr) return;
  XLA_FFI_DeviceMemory_Free_Args arguments{XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE, nullptr,
                                           frame_.ctx, workspace_size_, workspace_};
  succeeded(frame_, frame_.api->XLA_FFI_DeviceMemory_Free(&arguments));
  workspace_ = nullptr;
  workspace_size_ = 0;
}

}  // namespace softlight::python::jax
