/* Selections reach the core from C, with their meanings. */
#include <softlight/selection.h>
#include <stddef.h>

#include "check.h"
#include "views.h"

/* The logarithms of 1, 4, 2 and 3. */
static double x[4];

static const sl_selection_options defaults = SL_SELECTION_OPTIONS_INIT;

static int is_row(const double* row, double a, double b, double c, double d) {
  return fabs(row[0] - a) + fabs(row[1] - b) + fabs(row[2] - c) + fabs(row[3] - d) < 1e-13;
}

/* The probability of the largest. It puts the options back to their defaults. */
static double peak_with(sl_selection_options* options) {
  double out[4] = {0};
  CHECK(sl_truncated_softmax(F64(x, 1, 4), F64(out, 1, 4), options, NULL) == SL_OK);
  *options = defaults;
  return out[1];
}

static void test_cut(void) {
  sl_selection_options options = defaults;
  CHECK_NEAR(peak_with(&options), 0.4);
  options.top_k = 2;
  CHECK_NEAR(peak_with(&options), 4.0 / 7);
  options.top_p = 0.8;
  CHECK_NEAR(peak_with(&options), 4.0 / 9);
  options.min_p = 0.8;
  CHECK_NEAR(peak_with(&options), 1);
  options.row_top_k = VIEW((int32_t[]){2}, SL_I32, 1);
  CHECK_NEAR(peak_with(&options), 4.0 / 7);
  options.row_top_p = F64((double[]){0.8}, 1);
  CHECK_NEAR(peak_with(&options), 4.0 / 9);
  options.row_min_p = F64((double[]){0.8}, 1);
  CHECK_NEAR(peak_with(&options), 1);
  options.log = 1;
  CHECK_NEAR(peak_with(&options), log(0.4));
  /* What follows a shorter struct is not read. */
  options.log = 1;
  options.size = offsetof(sl_selection_options, log);
  CHECK_NEAR(peak_with(&options), 0.4);

  sl_options scores = SL_OPTIONS_INIT;
  scores.temperature = 0.5;
  scores.mask = VIEW((int32_t[]){3}, SL_I32, 1);
  options.scores = &scores;
  CHECK_NEAR(peak_with(&options), 16.0 / 17);
}

static void test_sample(void) {
  int32_t drawn = -1;
  double log_prob = 0;
  sl_selection_arrays arrays = SL_SELECTION_ARRAYS_INIT;
  arrays.logits = F64(x, 1, 4);
  arrays.indices = VIEW(&drawn, SL_I32, 1);
  arrays.out = F64(&log_prob, 1);
  /* Philox's published words for zeros, 6627e8d5 and e169c58d, make u 0.88. */
  sl_selection_options options = defaults;
  options.seed.philox = &(sl_philox){0, 0};
  CHECK(sl_sample(arrays.logits, arrays.indices, &options, NULL) == SL_OK && drawn == 3);

  drawn = -1;
  options.seed = (sl_seed){NULL, VIEW(((int64_t[]){0, 0}), SL_I64, 1, 2)};
  options.top_k = 2;
  CHECK(sl_run_selection(SL_SAMPLE, &arrays, &options, NULL) == SL_OK && drawn == 3);
  CHECK_NEAR(log_prob, log(3.0 / 7));
  options.log_prob = SL_LOG_PROB_RAW;
  CHECK(sl_run_selection(SL_SAMPLE, &arrays, &options, NULL) == SL_OK);
  CHECK_NEAR(log_prob, log(0.3));
}

static void test_topk(void) {
  double values[2];
  int64_t indices[2];
  const sl_view* winners = VIEW(indices, SL_I64, 2);
  CHECK(sl_topk_softmax(F64(x, 4), F64(values, 2), winners, NULL, NULL) == SL_OK);
  CHECK(indices[0] == 1 && indices[1] == 3);
  CHECK_NEAR(values[1], 0.3);
  sl_selection_options options = defaults;
  options.renormalize = 1;
  CHECK(sl_topk_softmax(F64(x, 4), F64(values, 2), winners, &options, NULL) == SL_OK);
  CHECK_NEAR(values[1], 3.0 / 7);
}

static void test_backward(void) {
  double state[64];
  int64_t count = 0;
  CHECK(sl_selection_state_size(F64(NULL, 4), NULL, &count) == SL_OK && count > 0 && count <= 64);
  double out[4];
  double dx[4];
  sl_selection_arrays forward = SL_SELECTION_ARRAYS_INIT;
  forward.logits = F64(x, 4);
  forward.state = F64(state, count);
  sl_selection_arrays backward = forward;
  forward.out = F64(out, 4);
  backward.grad = F64(((double[]){5, 49, 5, 0}), 4);
  backward.dx = F64(dx, 4);
  sl_selection_options options = defaults;
  options.top_k = 2;
  CHECK(sl_run_selection(SL_TRUNCATED_SOFTMAX, &forward, &options, NULL) == SL_OK);
  CHECK(sl_run_selection(SL_TRUNCATED_SOFTMAX_BACKWARD, &backward, &options, NULL) == SL_OK);
  CHECK(is_row(dx, 0, 12, 0, -12));

  double lse = 0;
  int32_t winner = -1;
  forward.indices = backward.indices = VIEW(&winner, SL_I32, 1);
  forward.out = F64(out, 1);
  forward.lse = SCALAR(&lse);
  backward.grad = F64((double[]){25}, 1);
  backward.grad_lse = SCALAR((double[]){20});
  CHECK(sl_run_selection(SL_TOPK_SOFTMAX, &forward, NULL, NULL) == SL_OK);
  CHECK_NEAR(lse, log(10));
  CHECK(sl_run_selection(SL_TOPK_SOFTMAX_BACKWARD, &backward, NULL, NULL) == SL_OK);
  CHECK(is_row(dx, 1, 14, 2, 3));
}

static void test_refusals(void) {
  int64_t drawn = 7;
  int64_t count = 0;
  sl_selection_arrays arrays = SL_SELECTION_ARRAYS_INIT;
  arrays.logits = F64(x, 1, 4);
  arrays.indices = VIEW(&drawn, SL_I64, 1);
  const sl_status value = SL_ERROR_VALUE;
  CHECK_REFUSED(sl_run_selection(5, &arrays, NULL, NULL), value, "selection is 5");
  CHECK_REFUSED(sl_run_selection(-1, &arrays, NULL, NULL), value, "selection is -1");
  CHECK_REFUSED(sl_run_selection(SL_SAMPLE, NULL, NULL, NULL), value, "arrays is NULL");
  CHECK_REFUSED(sl_sample(arrays.logits, arrays.indices, NULL, NULL), value, "seed is missing");
  CHECK_REFUSED(sl_truncated_softmax(arrays.logits, NULL, NULL, NULL), value, "needs out");
  CHECK_REFUSED(sl_topk_softmax(NULL, NULL, arrays.indices, NULL, NULL), value, "needs logits");
  CHECK_REFUSED(sl_selection_state_size(NULL, NULL, &count), value, "logits is NULL");
  CHECK_REFUSED(sl_selection_state_size(arrays.logits, NULL, NULL), value, "count is NULL");
  sl_selection_options options = defaults;
  options.log_prob = 256;
  CHECK_REFUSED(sl_run_selection(SL_SAMPLE, &arrays, &options, NULL), value, "log_prob is 256");
  options.size = 0;
  CHECK_REFUSED(sl_run_selection(SL_SAMPLE, &arrays, &options, NULL), value,
                "SL_SELECTION_OPTIONS_INIT");
  arrays.size = 0;
  CHECK_REFUSED(sl_run_selection(SL_SAMPLE, &arrays, NULL, NULL), value,
                "SL_SELECTION_ARRAYS_INIT");
  CHECK(drawn == 7);
}

int main(void) {
  x[1] = log(4);
  x[2] = log(2);
  x[3] = log(3);
  test_cut();
  test_sample();
  test_topk();
  test_backward();
  test_refusals();
  return failures != 0;
}
