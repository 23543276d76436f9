// Turns exceptions into statuses, since no exception may leave the C ABI.
#pragma once

#include "softlight/softlight.h"

namespace softlight::c_abi {

/// The status of the exception being handled. Keeps its message for sl_last_error.
sl_status report_exception() noexcept;

template <class Body>
sl_status guarded(const Body& body) noexcept {
  try {
    body();
    return SL_OK;
  } catch (...) {
    return report_exception();
  }
}

}  // namespace softlight::c_abi
