/* The C ABI of loss.hpp: cross-entropy and log-probabilities. */
#ifndef SOFTLIGHT_LOSS_H
#define SOFTLIGHT_LOSS_H

#include "softlight/shard.h"
#include "softlight/softlight.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sl_loss;
enum {
  SL_CROSS_ENTROPY = 0,
  SL_LOG_PROBS = 1,
  SL_CROSS_ENTROPY_BACKWARD = 2,
  SL_LOG_PROBS_BACKWARD = 3,
  SL_CROSS_ENTROPY_WITH_GRADIENT = 4
};

/* The next two structs grow as sl_options does. */

/* A backward call takes the same options, logits and target as its forward call. */
typedef struct sl_loss_options {
  size_t size;
  /* `dim` is the one class axis; `accumulate` and dropout are refused. NULL means the defaults.
   * Log-probabilities also take a temperature of 0, as softmax does; every gradient is then 0. */
  const sl_options* scores;
  int64_t ignore_index;

  const sl_view* weight; /* Cross-entropy: of any float type, with one value for each class. */
  double label_smoothing;
  double z_loss; /* Adds z_loss * logsumexp^2 to each counted row, before the reduction. */
  int32_t reduction;

  int32_t entropy; /* Log-probabilities: nonzero to compute the entropy, or take its gradient. */

  /* On a shard, a forward call takes two steps with the same arguments. A backward call takes one
   * step, and needs only the shard's `start` and `total`. */
  const sl_shard* shard;

  /* SL_BOOLEAN, one per row. A row marked false gives 0, also for its lse and entropy, and has no
   * gradient. Its target classes may hold any value. */
  const sl_view* row_mask;
} sl_loss_options;

/* A per-row array has the shape of the logits with `dim` removed or of size 1. */
typedef struct sl_loss_arrays {
  size_t size;
  const sl_view* logits;
  /* Cross-entropy: per-row classes (SL_I32 or SL_I64), or probabilities shaped like the logits.
   * Log-probabilities: classes, per-row or with `dim` of any size; NULL for the entropy alone. */
  const sl_view* target;

  /* The forward results, of any float type. For cross-entropy, `out` is 0-d, or per-row with no
   * reduction. For log-probabilities, `out` is shaped like `target` and `entropy` is per-row. */
  const sl_view* out;
  const sl_view* entropy;

  /* What a forward call leaves for the backward call, which only reads it: SL_F64, row-major, of
   * shape (sl_loss_state_size). Optional in a forward call. */
  const sl_view* state;

  /* Backward: the gradients with respect to `out` and `entropy`. NULL counts as 0. */
  const sl_view* grad;
  const sl_view* grad_entropy;
  /* The gradient of the logits. It may overwrite them, if it has the same type and strides. */
  const sl_view* dx;
} sl_loss_arrays;

/* clang-format off */
#define SL_LOSS_OPTIONS_INIT {sizeof(sl_loss_options), NULL, -100, NULL, 0.0, 0.0, \
  SL_REDUCTION_MEAN, 0, NULL, NULL}
#define SL_LOSS_ARRAYS_INIT {sizeof(sl_loss_arrays), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

/* In every call, NULL for `options` or `context` means the defaults. */
SL_API sl_status sl_cross_entropy(const sl_view* logits, const sl_view* target, const sl_view* out,
                                  const sl_view* state, const sl_loss_options* options,
                                  const sl_context* context);
SL_API sl_status sl_cross_entropy_backward(const sl_view* grad, const sl_view* logits,
                                           const sl_view* target, const sl_view* state,
                                           const sl_view* dx, const sl_loss_options* options,
                                           const sl_context* context);
/* Both passes in one read and one write. `grad` is 0-d or has a value for each row. A mean is
 * refused: put its factor in `grad`. Here NULL for `options` means no reduction. */
SL_API sl_status sl_cross_entropy_with_gradient(const sl_view* grad, const sl_view* logits,
                                                const sl_view* target, const sl_view* out,
                                                const sl_view* dx, const sl_loss_options* options,
                                                const sl_context* context);
SL_API sl_status sl_log_probs(const sl_view* logits, const sl_view* index, const sl_view* out,
                              const sl_view* state, const sl_loss_options* options,
                              const sl_context* context);
SL_API sl_status sl_log_probs_backward(const sl_view* grad, const sl_view* logits,
                                       const sl_view* index, const sl_view* state,
                                       const sl_view* dx, const sl_loss_options* options,
                                       const sl_context* context);

/* Runs any loss. The named functions are shorthand for it, but cannot pass an entropy. */
SL_API sl_status sl_run_loss(sl_loss loss, const sl_loss_arrays* arrays,
                             const sl_loss_options* options, const sl_context* context);

SL_API sl_status sl_loss_workspace_size(sl_loss loss, const sl_loss_arrays* arrays,
                                        const sl_loss_options* options, const sl_context* context,
                                        size_t* size);

/* Gives the number of elements in `state`, and in a shard's partial result. Of the arrays it needs
 * only the shapes and types of `logits` and `target`. */
SL_API sl_status sl_loss_state_size(sl_loss loss, const sl_loss_arrays* arrays,
                                    const sl_loss_options* options, int64_t* count);

#ifdef __cplusplus
}
#endif

#endif
