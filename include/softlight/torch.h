/* softlight's operators for a program that uses libtorch and no Python, such as one that runs an
 * AOTInductor package. */
#ifndef SOFTLIGHT_TORCH_H
#define SOFTLIGHT_TORCH_H

#include "softlight/softlight.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Registers the operators with the libtorch that the process has loaded, until the process ends.
 * Without libtorch 2.10 or later it returns SL_ERROR_UNAVAILABLE, and may be tried again. It does
 * nothing if an earlier call or softlight's Python package has registered them. */
SL_API sl_status sl_register_torch_operators(void);

#ifdef __cplusplus
}
#endif

#endif
