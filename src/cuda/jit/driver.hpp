// The CUDA driver, opened at run time.
#pragma once

#include <string>

#include "cuda/jit/driver_api.hpp"

namespace softlight::cuda::jit {

class Driver : public DriverApi {
 public:
  Driver();

  /// The newest CUDA release that the driver supports: 12040 for 12.4.
  [[nodiscard]] int version() const { return version_; }
  [[nodiscard]] int device_count() const { return device_count_; }

  /// Any entry point, by its name without a `_v2` suffix, with the signature that it had in CUDA
  /// 12.0, or in `release`: `driver().function<Result(void**, std::size_t)>("cuMemAlloc")`.
  template <class Signature>
  [[nodiscard]] Signature* function(const char* name, int release = api_version) const {
    return reinterpret_cast<Signature*>(address(name, release));
  }

  /// Throws an Error that names `call`, unless it succeeded.
  void check(Result result, const char* call) const {
    if (result != success) [[unlikely]]
      fail(result, call);
  }

  /// Throws unless there is a GPU of that index.
  void check_index(int index) const;
  [[nodiscard]] DeviceHandle device(int index) const;
  [[nodiscard]] int attribute(DeviceHandle device, int which) const;
  [[nodiscard]] std::string name(DeviceHandle device) const;
  /// 90 for sm_90.
  [[nodiscard]] int arch(DeviceHandle device) const;
  /// The context that the CUDA runtime uses too. It is kept until the device is reset.
  [[nodiscard]] ContextHandle primary_context(DeviceHandle device) const;
  /// Unlike a context's handle, its id is never reused.
  [[nodiscard]] ContextId id(ContextHandle context) const {
    ContextId id = 0;
    check(cuCtxGetId(context, &id), "cuCtxGetId");
    return id;
  }

 private:
  [[nodiscard]] void* address(const char* name, int release) const;
  [[nodiscard]] std::string describe(Result result) const;
  [[noreturn]] void fail(Result result, const char* call) const;

  GetProcAddress* get_proc_address_ = nullptr;
  int version_ = 0;
  int device_count_ = 0;
};

/// Starts CUDA on first use. Throws Missing without a driver for CUDA 12 or newer, or a GPU, and
/// then does not look again.
const Driver& driver();

/// Makes a context current for a scope, then restores the thread's own, or its lack of one.
class BoundContext {
 public:
  BoundContext(const Driver& driver, ContextHandle context) : driver_(driver) {
    ContextHandle current = nullptr;
    driver.check(driver.cuCtxGetCurrent(&current), "cuCtxGetCurrent");
    pushed_ = current != context;
    if (pushed_) driver.check(driver.cuCtxPushCurrent(context), "cuCtxPushCurrent");
  }
  ~BoundContext() {
    ContextHandle popped = nullptr;
    if (pushed_) driver_.cuCtxPopCurrent(&popped);
  }
  BoundContext(const BoundContext&) = delete;
  BoundContext& operator=(const BoundContext&) = delete;

 private:
  const Driver& driver_;
  bool pushed_;
};

}  // namespace softlight::cuda::jit
