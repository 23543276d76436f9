// Which of a GPU's CUDA contexts a stream's work runs in.
#pragma once

#include <atomic>
#include <cstdint>

#include "cuda/jit/driver.hpp"

namespace softlight::cuda::jit {

struct StreamContext {
  /// The context to make current for a launch.
  ContextHandle context = nullptr;
  /// Set for a green context's own stream, for which `context` is the primary one.
  GreenContextHandle green = nullptr;
  /// Whether `context` is known to be the thread's current one.
  bool is_current = false;
};

/// Safe from any thread.
class DeviceContexts {
 public:
  /// Starts the device's primary context.
  explicit DeviceContexts(int index);

  [[nodiscard]] DeviceHandle device() const { return device_; }

  /// A default stream belongs to the thread's current context if that is on this device, and
  /// otherwise to the primary context. Throws for any other stream that is on another device.
  [[nodiscard]] StreamContext of(StreamHandle stream);

  /// Both start the primary context again if the device was reset, which gives it a new id.
  [[nodiscard]] ContextHandle primary();
  ContextId primary_id();

  [[nodiscard]] bool is_primary(StreamContext where) const {
    return where.context == primary_.load(std::memory_order_relaxed) && where.green == nullptr;
  }

 private:
  [[nodiscard]] StreamContext of_default_stream();
  ContextHandle start_primary();

  const Driver& driver_ = driver();
  int index_;
  DeviceHandle device_;
  std::atomic<ContextHandle> primary_;
};

inline bool is_default(StreamHandle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= last_default_stream;
}

/// While any thread captures a graph, the driver refuses calls that it could not replay, unless
/// the calling thread says that they are no part of the graph.
class OutsideCapture {
 public:
  OutsideCapture() { exchange(); }
  ~OutsideCapture() { exchange(); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  void exchange() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

  const Driver& driver_ = driver();
  int mode_ = capture_mode_relaxed;
};

}  // namespace softlight::cuda::jit
