/* The C ABI of shard.hpp: rows that are spread over several devices or processes. The partial step
 * reduces this shard to a few numbers a row; the caller gathers those of all shards; and the
 * finishing step merges them in the order given. */
#ifndef SOFTLIGHT_SHARD_H
#define SOFTLIGHT_SHARD_H

#include "softlight/softlight.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A shard may be empty. Arrays with a value for each element are sharded like x, while `lengths`,
 * `causal`, `window`, targets and class weights refer to the whole row. This struct grows as
 * sl_options does. */
typedef struct sl_shard {
  size_t size;
  /* x holds part of each row, from position `start` on. The whole row has `total` positions. `dim`
   * must be one axis. */
  int64_t start;
  int64_t total;
  /* Set this to run the partial step, which writes nothing else: SL_F64, row-major, of shape
   * (sl_partial_size). */
  const sl_view* partial;
  /* Set this to run the finishing step: SL_F64, row-major, of shape (shards, sl_partial_size). */
  const sl_view* partials;
} sl_shard;

/* clang-format off */
#define SL_SHARD_INIT {sizeof(sl_shard), 0, 0, NULL, NULL}
/* clang-format on */

/* Gives the number of elements in a partial result. It is the same for every shard of a call. */
SL_API sl_status sl_partial_size(sl_operation operation, const sl_arrays* arrays,
                                 const sl_options* options, int64_t* count);

/* Runs one step of any operation, with any option but dropout. Both steps take the same arguments.
 * Per-row results, and the gradients of sink and temperature, are those of the whole row. */
SL_API sl_status sl_run_sharded(sl_operation operation, const sl_arrays* arrays,
                                const sl_options* options, const sl_shard* shard,
                                const sl_context* context);

SL_API sl_status sl_sharded_workspace_size(sl_operation operation, const sl_arrays* arrays,
                                           const sl_options* options, const sl_shard* shard,
                                           const sl_context* context, size_t* size);

#ifdef __cplusplus
}
#endif

#endif
