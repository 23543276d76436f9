#include "cuda/jit/contexts.hpp"

#include <string>

#include "softlight/error.hpp"

namespace softlight::cuda::jit {

DeviceContexts::DeviceContexts(int index) : index_(index), device_(driver_.device(index)) {
  start_primary();
}

StreamContext DeviceContexts::of(StreamHandle stream) {
  if (is_default(stream)) return of_default_stream();
  StreamContext where;
  // Drivers from 12.5 to 12.9 refuse a green context's stream in the older call.
  driver_.check(driver_.cuStreamGetCtx_v2 != nullptr
                    ? driver_.cuStreamGetCtx_v2(stream, &where.context, &where.green)
                    : driver_.cuStreamGetCtx(stream, &where.context),
                "cuStreamGetCtx");
  if (is_primary({.context = where.context})) return where;
  const BoundContext bound(driver_, where.context);
  DeviceHandle device = 0;
  driver_.check(driver_.cuCtxGetDevice(&device), "cuCtxGetDevice");
  if (device != device_) {
    throw Error(ErrorKind::value, "stream belongs to GPU " + std::to_string(device) +
                                      "; it must belong to the call's device, GPU " +
                                      std::to_string(index_));
  }
  return where;
}

StreamContext DeviceContexts::of_default_stream() {
  StreamContext current{.is_current = true};
  driver_.check(driver_.cuCtxGetCurrent(&current.context), "cuCtxGetCurrent");
  if (is_primary(current)) return current;
  if (current.context != nullptr) {
    DeviceHandle device = 0;
    const Result result = driver_.cuCtxGetDevice(&device);
    // A reset leaves its device's primary context current, though destroyed.
    if (result != error_context_destroyed) driver_.check(result, "cuCtxGetDevice");
    if (result == success && device == device_) return current;
  }
  return {.context = primary()};
}

ContextHandle DeviceContexts::primary() {
  primary_id();
  return primary_;
}

ContextId DeviceContexts::primary_id() {
  ContextId id = 0;
  return driver_.cuCtxGetId(primary_, &id) == success ? id : driver_.id(start_primary());
}

ContextHandle DeviceContexts::start_primary() {
  const OutsideCapture outside;
  return primary_ = driver_.primary_context(device_);
}

}  // namespace softlight::cuda::jit
