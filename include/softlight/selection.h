/* The C ABI of sampling, truncated softmax and top-k softmax. selection.hpp has the details. */
#ifndef SOFTLIGHT_SELECTION_H
#define SOFTLIGHT_SELECTION_H

#include "softlight/softlight.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sl_selection;
enum {
  SL_SAMPLE = 0,
  SL_TRUNCATED_SOFTMAX = 1,
  SL_TOPK_SOFTMAX = 2,
  SL_TRUNCATED_SOFTMAX_BACKWARD = 3,
  SL_TOPK_SOFTMAX_BACKWARD = 4
};

enum { SL_LOG_PROB_PROCESSED = 0, SL_LOG_PROB_RAW = 1 };
enum { SL_MAX_TOPK = 1024 };

/* The next two structs grow as sl_options does. */

typedef struct sl_selection_options {
  size_t size;
  /* Only `dim`, `scale`, `softcap`, `bias`, the temperature, `mask` (which may be SL_I32 bits) and
   * `lengths` are allowed. NULL means the defaults. */
  const sl_options* scores;

  /* Which elements a row keeps, as numbers or as per-row arrays. Not for top-k softmax. */
  int64_t top_k;
  double top_p;
  double min_p;
  const sl_view* row_top_k;
  const sl_view* row_top_p;
  const sl_view* row_min_p;

  int32_t log;         /* Nonzero: give logarithms. */
  int32_t renormalize; /* Top-k softmax: nonzero to normalise over the k chosen elements. */
  sl_seed seed;        /* Sampling: an array is SL_I64, of shape (2) or (rows..., 2). */
  int64_t log_prob;    /* Sampling: which log-probability is written to `out`. */
} sl_selection_options;

typedef struct sl_selection_arrays {
  size_t size;
  const sl_view* logits;
  const sl_view* indices; /* SL_I32 or SL_I64: one for each row, or k along `dim`. */
  const sl_view* out;     /* Probabilities; for sampling, optional log-probabilities. */
  const sl_view* lse;     /* Top-k softmax, optional: each whole row's logsumexp. */
  /* For the backward call: SL_F64, row-major, of shape (sl_selection_state_size). */
  const sl_view* state;
  const sl_view* grad; /* Backward: the gradients of `out` and `lse`. NULL counts as 0. */
  const sl_view* grad_lse;
  const sl_view* dx;
} sl_selection_arrays;

/* clang-format off */
#define SL_SELECTION_OPTIONS_INIT {sizeof(sl_selection_options), NULL, 0, 1.0, 0.0, \
  NULL, NULL, NULL, 0, 0, {NULL, NULL}, SL_LOG_PROB_PROCESSED}
#define SL_SELECTION_ARRAYS_INIT {sizeof(sl_selection_arrays), NULL, NULL, NULL, NULL, NULL, \
  NULL, NULL, NULL}
/* clang-format on */

/* In every call, NULL for `options` or `context` means the defaults. No call needs a workspace. */
SL_API sl_status sl_run_selection(sl_selection selection, const sl_selection_arrays* arrays,
                                  const sl_selection_options* options, const sl_context* context);

/* Shorthand for the forward calls of sl_run_selection. */
SL_API sl_status sl_sample(const sl_view* logits, const sl_view* indices,
                           const sl_selection_options* options, const sl_context* context);
SL_API sl_status sl_truncated_softmax(const sl_view* logits, const sl_view* out,
                                      const sl_selection_options* options,
                                      const sl_context* context);
SL_API sl_status sl_topk_softmax(const sl_view* x, const sl_view* values, const sl_view* indices,
                                 const sl_selection_options* options, const sl_context* context);

/* Gives the number of elements in `state`. Only the shape of `logits` and `dim` are needed. */
SL_API sl_status sl_selection_state_size(const sl_view* logits, const sl_selection_options* options,
                                         int64_t* count);

#ifdef __cplusplus
}
#endif

#endif
