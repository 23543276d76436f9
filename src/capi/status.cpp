#include "capi/status.hpp"

#include <array>
#include <cstdio>
#include <new>

#include "softlight/error.hpp"

namespace softlight::c_abi {
namespace {

// A fixed buffer, so that an out-of-memory error can be reported too.
thread_local std::array<char, 4096> last_error;

sl_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::value:
      return SL_ERROR_VALUE;
    case ErrorKind::type:
      return SL_ERROR_TYPE;
    case ErrorKind::index:
      return SL_ERROR_INDEX;
    case ErrorKind::unavailable:
      return SL_ERROR_UNAVAILABLE;
    case ErrorKind::device:
      return SL_ERROR_DEVICE;
    case ErrorKind::memory:
      return SL_ERROR_MEMORY;
  }
  return SL_ERROR_OTHER;
}

sl_status fail(sl_status status, const char* message) noexcept {
  static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", message));
  return status;
}

}  // namespace

sl_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return fail(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return fail(SL_ERROR_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return fail(SL_ERROR_OTHER, error.what());
  } catch (...) {
    return fail(SL_ERROR_OTHER, "a callback threw an exception");
  }
}

}  // namespace softlight::c_abi

const char* sl_last_error() { return softlight::c_abi::last_error.data(); }
