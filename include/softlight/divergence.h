/* The C ABI of divergence.hpp: KL and Jensen-Shannon divergences between the softmax Q of `logits`
 * (the student) and the softmax P of `target_logits` (the teacher). */
#ifndef SOFTLIGHT_DIVERGENCE_H
#define SOFTLIGHT_DIVERGENCE_H

#include "softlight/softlight.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sl_divergence;
enum { SL_KL = 0, SL_JS = 1 };

typedef struct sl_target_scores {
  double scale;
  double softcap; /* 0 means no cap. */
} sl_target_scores;

/* The next two structs grow as sl_options does. */

/* A backward call takes the same options and inputs as its forward call. */
typedef struct sl_divergence_options {
  size_t size;
  /* `dim` is the one class axis. `scale`, `softcap`, `bias`, the temperature, `mask` and `lengths`
   * act on both arrays. All other options are refused. NULL means the defaults. */
  const sl_options* scores;
  const sl_target_scores* target; /* Replaces the scale and softcap for the teacher. */
  double beta;     /* JS: the teacher's share of the mixture. 0 means KL(P, Q), and 1 KL(Q, P). */
  int32_t reverse; /* KL: nonzero for KL(Q, P) in place of KL(P, Q). */
  int32_t reduction;
  const sl_view* row_mask; /* SL_BOOLEAN, per row. A false row gives 0, and has no gradient. */
} sl_divergence_options;

/* A forward call takes `out`. A backward call takes `grad`, and `dx`, `target_dx` or both. Given
 * `out` as well, a backward call does both passes in one read and one write; it then accepts
 * neither `state` nor a mean. */
typedef struct sl_divergence_arrays {
  size_t size;
  const sl_view* logits;
  const sl_view* target_logits; /* Of the same shape. */
  const sl_view* out;           /* Of any float type: 0-d, or per-row with no reduction. */
  /* What a forward call leaves for the backward call: SL_F64, row-major, of shape
   * (sl_divergence_state_size). The backward call of a mean requires it. Other backward calls are
   * only slower without it. */
  const sl_view* state;
  /* The gradient with respect to `out`. Without a mean, it may be 0-d or per-row. */
  const sl_view* grad;
  /* The gradients of `logits` and `target_logits`. Each may overwrite its input, if it has the same
   * type and strides. */
  const sl_view* dx;
  const sl_view* target_dx;
} sl_divergence_arrays;

/* clang-format off */
#define SL_DIVERGENCE_OPTIONS_INIT {sizeof(sl_divergence_options), NULL, NULL, 0.5, 0, \
  SL_REDUCTION_MEAN, NULL}
#define SL_DIVERGENCE_ARRAYS_INIT {sizeof(sl_divergence_arrays), NULL, NULL, NULL, NULL, NULL, \
  NULL, NULL}
/* clang-format on */

/* In every call, NULL for `options` or `context` means the defaults. */
SL_API sl_status sl_run_divergence(sl_divergence divergence, const sl_divergence_arrays* arrays,
                                   const sl_divergence_options* options, const sl_context* context);

/* Shorthand for the forward calls of sl_run_divergence. `state` may be NULL. */
SL_API sl_status sl_kl_divergence(const sl_view* logits, const sl_view* target_logits,
                                  const sl_view* out, const sl_view* state,
                                  const sl_divergence_options* options, const sl_context* context);
SL_API sl_status sl_js_divergence(const sl_view* logits, const sl_view* target_logits,
                                  const sl_view* out, const sl_view* state,
                                  const sl_divergence_options* options, const sl_context* context);

SL_API sl_status sl_divergence_workspace_size(sl_divergence divergence,
                                              const sl_divergence_arrays* arrays,
                                              const sl_divergence_options* options,
                                              const sl_context* context, size_t* size);

/* Gives the number of elements in `state`. Of `logits`, only the shape is needed. */
SL_API sl_status sl_divergence_state_size(const sl_view* logits,
                                          const sl_divergence_options* options, int64_t* count);

#ifdef __cplusplus
}
#endif

#endif
