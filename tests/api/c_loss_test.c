/* Losses and shards reach the core from C, with their meanings. */
#include <softlight/loss.h>
#include <stddef.h>

#include "check.h"
#include "views.h"

/* Two rows, whose softmaxes are (1/4, 3/4) and (1/2, 1/2). */
static double x[4];
static const int32_t classes[] = {0, 1};
static const double one = 1;
static double state[64];
static double dx[4];

static const sl_loss_options defaults = SL_LOSS_OPTIONS_INIT;

static int64_t state_size(sl_loss loss, const sl_view* target, const sl_loss_options* options) {
  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  arrays.logits = F64(NULL, 2, 2);
  arrays.target = target;
  int64_t count = 0;
  CHECK(sl_loss_state_size(loss, &arrays, options, &count) == SL_OK && count > 0 && count <= 64);
  return count;
}

static int dx_is(double dx0, double dx1, double dx2, double dx3) {
  return fabs(dx[0] - dx0) + fabs(dx[1] - dx1) + fabs(dx[2] - dx2) + fabs(dx[3] - dx3) < 1e-13;
}

/* It puts the options back to their defaults. */
static double loss_with(sl_loss_options* options) {
  double loss = NAN;
  CHECK(sl_cross_entropy(F64(x, 2, 2), VIEW(classes, SL_I32, 2), SCALAR(&loss), NULL, options,
                         NULL) == SL_OK);
  *options = defaults;
  return loss;
}

static void test_cross_entropy(void) {
  const sl_view* target = VIEW(classes, SL_I32, 2);
  const sl_view* saved = F64(state, state_size(SL_CROSS_ENTROPY, target, NULL));
  double loss = 0;
  CHECK(sl_cross_entropy(F64(x, 2, 2), target, SCALAR(&loss), saved, NULL, NULL) == SL_OK);
  CHECK_NEAR(loss, log(8) / 2);
  CHECK(sl_cross_entropy_backward(SCALAR(&one), F64(x, 2, 2), target, saved, F64(dx, 2, 2), NULL,
                                  NULL) == SL_OK);
  CHECK(dx_is(-0.375, 0.375, 0.25, -0.25));

  sl_loss_options options = defaults;
  CHECK_NEAR(loss_with(&options), log(8) / 2);
  options.reduction = SL_REDUCTION_SUM;
  CHECK_NEAR(loss_with(&options), log(8));
  options.ignore_index = 1;
  CHECK_NEAR(loss_with(&options), log(4));
  options.weight = F64(((double[]){3, 1}), 2);
  CHECK_NEAR(loss_with(&options), log(128) / 4);
  options.label_smoothing = 0.5;
  CHECK_NEAR(loss_with(&options), (log(8) - log(3) / 4) / 2);
  options.z_loss = 2;
  CHECK_NEAR(loss_with(&options), log(8) / 2 + 5 * log(2) * log(2));
  sl_options scores = SL_OPTIONS_INIT;
  scores.temperature = 0.5;
  options.scores = &scores;
  CHECK_NEAR(loss_with(&options), log(20) / 2);

  double losses[2];
  options.reduction = SL_REDUCTION_NONE;
  CHECK(sl_cross_entropy(F64(x, 2, 2), F64(((double[]){0, 1, 1, 1}), 2, 2), F64(losses, 2), NULL,
                         &options, NULL) == SL_OK);
  CHECK_NEAR(losses[0], log(4.0 / 3));
  CHECK_NEAR(losses[1], log(4));
}

static void test_row_mask(void) {
  const sl_view* second_row = VIEW(((uint8_t[]){0, 1}), SL_BOOLEAN, 2);
  sl_loss_options options = defaults;
  options.row_mask = second_row;
  CHECK_NEAR(loss_with(&options), log(2));
  /* A caller from before the field has no mask, whatever follows its struct. */
  options.row_mask = second_row;
  options.size = offsetof(sl_loss_options, row_mask);
  CHECK_NEAR(loss_with(&options), log(8) / 2);

  options.row_mask = second_row;
  const sl_view* index = VIEW(((int32_t[]){77, 1}), SL_I32, 2);
  const sl_view* logits = F64(((double[]){NAN, INFINITY, 0, 0}), 2, 2);
  const sl_view* saved = F64(state, state_size(SL_LOG_PROBS, index, &options));
  double out[] = {NAN, NAN};
  CHECK(sl_log_probs(logits, index, F64(out, 2), saved, &options, NULL) == SL_OK && out[0] == 0);
  CHECK_NEAR(out[1], log(0.5));
  CHECK(sl_log_probs_backward(F64(((double[]){NAN, 2}), 2), logits, index, saved, F64(dx, 2, 2),
                              &options, NULL) == SL_OK);
  CHECK(dx_is(0, 0, -1, 1));

  options.row_mask = F64(x, 2);
  CHECK_REFUSED(sl_log_probs(logits, index, F64(out, 2), NULL, &options, NULL), SL_ERROR_TYPE,
                "row_mask");
}

static void test_one_pass(void) {
  const sl_view* target = VIEW(classes, SL_I32, 2);
  double losses[2];
  /* With no options there is no reduction. */
  CHECK(sl_cross_entropy_with_gradient(F64(((double[]){4, 2}), 2), F64(x, 2, 2), target,
                                       F64(losses, 2), F64(dx, 2, 2), NULL, NULL) == SL_OK);
  CHECK_NEAR(losses[0], log(4));
  CHECK_NEAR(losses[1], log(2));
  CHECK(dx_is(-3, 3, 1, -1));

  sl_loss_options options = defaults;
  const sl_view* both = F64(dx, 2, 2);
  double loss = 0;
  memcpy(dx, x, sizeof x);
  CHECK_REFUSED(sl_cross_entropy_with_gradient(SCALAR(&one), both, target, SCALAR(&loss), both,
                                               &options, NULL),
                SL_ERROR_VALUE, "no mean");
  options.reduction = SL_REDUCTION_SUM;
  CHECK_REFUSED(
      sl_cross_entropy_with_gradient(NULL, both, target, SCALAR(&loss), both, &options, NULL),
      SL_ERROR_VALUE, "needs grad");
  options.row_mask = VIEW(((uint8_t[]){1, 0}), SL_BOOLEAN, 2);
  CHECK(sl_cross_entropy_with_gradient(SCALAR(&one), both, target, SCALAR(&loss), both, &options,
                                       NULL) == SL_OK);
  CHECK_NEAR(loss, log(4));
  CHECK(dx_is(-0.75, 0.75, 0, 0));
}

static void test_log_probs(void) {
  const sl_view* index = VIEW(classes, SL_I32, 2);
  const sl_view* saved = F64(state, state_size(SL_LOG_PROBS, index, NULL));
  const double grad[] = {4, 2};
  double out[2];
  CHECK(sl_log_probs(F64(x, 2, 2), index, F64(out, 2), saved, NULL, NULL) == SL_OK);
  CHECK_NEAR(out[0], log(0.25));
  CHECK(sl_log_probs_backward(F64(grad, 2), F64(x, 2, 2), index, saved, F64(dx, 2, 2), NULL,
                              NULL) == SL_OK);
  CHECK(dx_is(3, -3, -1, 1));

  sl_loss_options options = defaults;
  options.entropy = 1;
  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  arrays.logits = F64(x, 2, 2);
  arrays.state = F64(state, state_size(SL_LOG_PROBS, NULL, &options));
  arrays.entropy = F64(out, 2);
  size_t size = 1;
  CHECK(sl_loss_workspace_size(SL_LOG_PROBS, &arrays, &options, NULL, &size) == SL_OK && size == 0);
  CHECK(sl_run_loss(SL_LOG_PROBS, &arrays, &options, NULL) == SL_OK);
  CHECK_NEAR(out[1], log(2));
  arrays.entropy = NULL;
  arrays.grad_entropy = F64(grad, 2);
  arrays.dx = F64(dx, 2, 2);
  CHECK(sl_run_loss(SL_LOG_PROBS_BACKWARD, &arrays, &options, NULL) == SL_OK);
  CHECK(dx_is(0.75 * log(3), -0.75 * log(3), 0, 0));

  sl_options greedy = SL_OPTIONS_INIT;
  greedy.temperature = 0;
  options = defaults;
  options.scores = &greedy;
  CHECK(sl_log_probs(F64(x, 2, 2), index, F64(out, 2), saved, &options, NULL) == SL_OK);
  CHECK(out[0] == -INFINITY);
  CHECK_NEAR(out[1], log(0.5));
  CHECK(sl_log_probs_backward(F64(grad, 2), F64(x, 2, 2), index, saved, F64(dx, 2, 2), &options,
                              NULL) == SL_OK);
  CHECK(dx_is(0, 0, 0, 0));
}

/* Each column of an array of x's shape is a shard. */
static sl_view column(const double* data, int64_t index) {
  static const int64_t shape[] = {2, 1};
  static const int64_t strides[] = {2, 1};
  return (sl_view){data + index, SL_F64, 2, shape, strides};
}

static void test_sharded_loss(void) {
  const sl_view* target = VIEW(classes, SL_I32, 2);
  sl_shard shard = SL_SHARD_INIT;
  shard.total = 2;
  sl_loss_options options = defaults;
  const int64_t count = state_size(SL_CROSS_ENTROPY, target, &options);
  options.shard = &shard;
  double partials[128];
  double loss = 0;
  for (shard.start = 0; shard.start < 2; ++shard.start) {
    const sl_view logits = column(x, shard.start);
    shard.partial = F64(partials + shard.start * count, count);
    CHECK(sl_cross_entropy(&logits, target, SCALAR(&loss), NULL, &options, NULL) == SL_OK &&
          loss == 0);
  }
  shard.partial = NULL;
  for (shard.start = 0; shard.start < 2; ++shard.start) {
    const sl_view logits = column(x, shard.start);
    const sl_view out = column(dx, shard.start);
    shard.partials = F64(partials, 2, count);
    CHECK(sl_cross_entropy(&logits, target, SCALAR(&loss), F64(state, count), &options, NULL) ==
          SL_OK);
    CHECK_NEAR(loss, log(8) / 2);
    shard.partials = NULL;
    CHECK(sl_cross_entropy_backward(SCALAR(&one), &logits, target, F64(state, count), &out,
                                    &options, NULL) == SL_OK);
  }
  CHECK(dx_is(-0.375, 0.375, 0.25, -0.25));
}

static void test_sharded_softmax(void) {
  double partials[128];
  for (int step = 0; step < 4; ++step) {
    const sl_view in = column(x, step % 2);
    const sl_view out = column(dx, step % 2);
    const sl_arrays arrays = {sizeof arrays, &in, NULL, NULL, &out};
    int64_t count = 0;
    CHECK(sl_partial_size(SL_SOFTMAX, &arrays, NULL, &count) == SL_OK && count <= 64);
    const sl_shard shard = {sizeof shard, step % 2, 2,
                            step < 2 ? F64(partials + step * count, count) : NULL,
                            step < 2 ? NULL : F64(partials, 2, count)};
    size_t size = 1;
    CHECK(sl_sharded_workspace_size(SL_SOFTMAX, &arrays, NULL, &shard, NULL, &size) == SL_OK &&
          size == 0);
    CHECK(sl_run_sharded(SL_SOFTMAX, &arrays, NULL, &shard, NULL) == SL_OK);
  }
  CHECK(dx_is(0.25, 0.75, 0.5, 0.5));
}

static void test_refusals(void) {
  double loss = 0;
  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  arrays.logits = F64(x, 2, 2);
  arrays.target = VIEW(((int64_t[]){0, 2}), SL_I64, 2);
  arrays.out = SCALAR(&loss);
  const sl_status value = SL_ERROR_VALUE;
  CHECK_REFUSED(sl_run_loss(SL_CROSS_ENTROPY, &arrays, NULL, NULL), value, "target");
  CHECK_REFUSED(sl_run_loss(5, &arrays, NULL, NULL), value, "loss is 5");
  CHECK_REFUSED(sl_run_loss(SL_LOG_PROBS, NULL, NULL, NULL), value, "arrays is NULL");
  CHECK_REFUSED(sl_loss_state_size(SL_LOG_PROBS, &arrays, NULL, NULL), value, "count is NULL");
  CHECK_REFUSED(sl_loss_workspace_size(SL_LOG_PROBS, &arrays, NULL, NULL, NULL), value,
                "size is NULL");
  sl_loss_options options = defaults;
  options.reduction = 3;
  CHECK_REFUSED(sl_run_loss(SL_CROSS_ENTROPY, &arrays, &options, NULL), value, "reduction is 3");
  options.size = 0;
  CHECK_REFUSED(sl_run_loss(SL_CROSS_ENTROPY, &arrays, &options, NULL), value,
                "SL_LOSS_OPTIONS_INIT");
  options = defaults;
  options.shard = &(sl_shard){0, 0, 2, NULL, NULL};
  CHECK_REFUSED(sl_run_loss(SL_CROSS_ENTROPY, &arrays, &options, NULL), value, "SL_SHARD_INIT");
  const sl_arrays dense = {sizeof dense, F64(x, 4), NULL, NULL, F64(dx, 4)};
  CHECK_REFUSED(sl_run_sharded(SL_SOFTMAX, &dense, NULL, NULL, NULL), value, "shard is NULL");
  CHECK_REFUSED(sl_partial_size(SL_SOFTMAX, &dense, NULL, NULL), value, "count is NULL");
  CHECK(loss == 0);
}

int main(void) {
  x[1] = log(3);
  test_cross_entropy();
  test_row_mask();
  test_one_pass();
  test_log_probs();
  test_sharded_loss();
  test_sharded_softmax();
  test_refusals();
  return failures != 0;
}
