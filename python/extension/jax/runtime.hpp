// XLA's threads, streams and memory as the Context of one call.
#pragma once

#include <xla/ffi/api/c_api.h>

#include <cfenv>
#include <cstddef>

#include "softlight/options.hpp"

namespace softlight::python::jax {

/// XLA's threads flush subnormal numbers to zero. The kernels must not, or a result would depend on
/// the library that asked for it.
class ExactArithmetic {
 public:
  ExactArithmetic();
  ~ExactArithmetic();
  ExactArithmetic(const ExactArithmetic&) = delete;
  ExactArithmetic& operator=(const ExactArithmetic&) = delete;

 private:
  std::fenv_t saved_{};
};

class CpuRuntime {
 public:
  explicit CpuRuntime(const XLA_FFI_CallFrame& frame) : frame_(frame) {}

  [[nodiscard]] Context context();

 private:
  static void parallel_for(void* self, std::int64_t count, ParallelFor::Body body, void* task);

  const XLA_FFI_CallFrame& frame_;
  ExactArithmetic exact_;
};

/// The workspace is freed as soon as the call is queued: XLA's allocator follows its stream.
class CudaRuntime {
 public:
  explicit CudaRuntime(const XLA_FFI_CallFrame& frame) : frame_(frame) {}
  ~CudaRuntime() { free_workspace(); }
  CudaRuntime(const CudaRuntime&) = delete;
  CudaRuntime& operator=(const CudaRuntime&) = delete;

  [[nodiscard]] Context context();

 private:
  static void* allocate_workspace(void* self, std::size_t size);
  void free_workspace();

  const XLA_FFI_CallFrame& frame_;
  void* workspace_ = nullptr;
  std::size_t workspace_size_ = 0;
};

}  // namespace softlight::python::jax
