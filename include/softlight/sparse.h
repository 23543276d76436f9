/* The C ABI (C99) of sparse and segment softmax: the calls of sparse.hpp under the same names.
 * Invalid indices or offsets fail on the CPU, before anything is written, and give NaN on the
 * GPU. */
#ifndef SOFTLIGHT_SPARSE_H
#define SOFTLIGHT_SPARSE_H

#include "softlight/softlight.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SL_COO = 0, SL_CSR = 1, SL_CSC = 2, SL_SEGMENT_OFFSETS = 3, SL_SEGMENT_IDS = 4 };

/* These two structs start with their own size and grow as those of softlight.h do. */

/* Where the entries are. Offsets and indices are SL_I32 or SL_I64.
 *
 *   layout              offsets                indices                  values
 *   SL_COO                                     (sparse axes, entries)   (entries, ...)
 *   SL_CSR, SL_CSC      (batch..., lines + 1)  (batch..., entries)      (batch..., entries, ...)
 *   SL_SEGMENT_OFFSETS  (segments + 1)                                  entries along dim
 *   SL_SEGMENT_IDS                             (entries)                entries along dim
 *
 * The last axes of the values are the dense axes. Lines are rows in CSR, and columns in CSC.
 */
typedef struct sl_pattern {
  size_t size;
  int32_t layout;
  int32_t rank;
  const int64_t* shape; /* A tensor's whole dense shape: batch, sparse, then dense axes. */
  const sl_view* offsets;
  const sl_view* indices;
  /* How many views `indices` points at: 1, or for SL_COO one of shape (entries) for each axis. */
  int32_t index_arrays;
  /* Nonzero: no position is stored twice, and COO entries are in row-major order. A tensor that is
   * not coalesced must go through sl_coalesce first. A gradient's pattern need not. */
  int32_t coalesced;
  const int64_t* segments; /* SL_SEGMENT_IDS: every id is under this. NULL if it is not known. */
  struct {
    const void* data;
    size_t size;
    int64_t dim;
  } groups; /* Set by sl_prepare_pattern. */
} sl_pattern;

typedef struct sl_sparse_options {
  size_t size;
  const int64_t* dim; /* NULL is a tensor's last axis, and the first axis for segments. */
  double scale;
  double temperature;
  int32_t empty; /* The result for a segment whose scores are all -inf. */
  /* Backward calls on a tensor. With `dense_grad`, `grad` is a dense array of the whole shape. With
   * `grad_pattern`, it holds the values of that pattern, and missing entries count as 0. */
  int32_t dense_grad;
  const sl_pattern* grad_pattern;
} sl_sparse_options;

/* clang-format off */
#define SL_PATTERN_INIT {sizeof(sl_pattern), SL_COO, 0, NULL, NULL, NULL, 1, 1, NULL, {NULL, 0, 0}}
#define SL_SPARSE_OPTIONS_INIT {sizeof(sl_sparse_options), NULL, 1.0, 1.0, SL_EMPTY_ZERO, 0, NULL}
/* clang-format on */

/* The views hold the values of the pattern's entries. */
SL_API sl_status sl_sparse_softmax(const sl_pattern* pattern, const sl_view* x, const sl_view* out,
                                   const sl_sparse_options* options, const sl_context* context);
SL_API sl_status sl_sparse_log_softmax(const sl_pattern* pattern, const sl_view* x,
                                       const sl_view* out, const sl_sparse_options* options,
                                       const sl_context* context);

/* Give the forward call's output `y` or its input `x`, and NULL for the other. */
SL_API sl_status sl_sparse_softmax_backward(const sl_pattern* pattern, const sl_view* grad,
                                            const sl_view* y, const sl_view* x, const sl_view* dx,
                                            const sl_sparse_options* options,
                                            const sl_context* context);
SL_API sl_status sl_sparse_log_softmax_backward(const sl_pattern* pattern, const sl_view* grad,
                                                const sl_view* y, const sl_view* x,
                                                const sl_view* dx, const sl_sparse_options* options,
                                                const sl_context* context);

/* Runs softmax, softmin, log_softmax or the backward call of one. */
SL_API sl_status sl_run_sparse(sl_operation operation, const sl_pattern* pattern,
                               const sl_arrays* arrays, const sl_sparse_options* options,
                               const sl_context* context);
SL_API sl_status sl_sparse_workspace_size(sl_operation operation, const sl_pattern* pattern,
                                          const sl_arrays* arrays, const sl_sparse_options* options,
                                          const sl_context* context, size_t* size);

/* Converts any tensor to coalesced COO. `out_indices` is (batch and sparse axes, entries) and
 * `out_values` (entries, dense...), for as many entries as the input has; `out_count`, one SL_I64
 * on the device, gets the number that are in use. */
SL_API sl_status sl_coalesce(const sl_pattern* pattern, const sl_view* values,
                             const sl_view* out_indices, const sl_view* out_values,
                             const sl_view* out_count, const sl_context* context);
SL_API sl_status sl_coalesce_workspace_size(const sl_pattern* pattern, const sl_view* values,
                                            const sl_view* out_indices, const sl_view* out_values,
                                            const sl_view* out_count, const sl_context* context,
                                            size_t* size);

/* Groups the entries once for calls along `dim`, and sets the pattern's `groups`. `memory` is on
 * the context's device and aligned to 16 bytes. It and the pattern's arrays must stay unchanged
 * while the pattern is in use. */
SL_API sl_status sl_prepare_pattern(sl_pattern* pattern, int64_t dim, void* memory, size_t size,
                                    const sl_context* context);
SL_API sl_status sl_prepared_sizes(const sl_pattern* pattern, int64_t dim,
                                   const sl_context* context, size_t* memory, size_t* workspace);

#ifdef __cplusplus
}
#endif

#endif
