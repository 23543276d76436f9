/* Divergences reach the core from C, with their meanings. */
#include <softlight/divergence.h>
#include <stddef.h>

#include "check.h"
#include "views.h"

/* In the first row Q is (1/4, 3/4) and P is (1/2, 1/2). In the second they are equal. */
static double student[4];
static double teacher[4];
static const double one = 1;

static const sl_divergence_options defaults = SL_DIVERGENCE_OPTIONS_INIT;

/* Between two distributions over two classes, given by their first probabilities. */
static double kl(double p, double q) { return p * log(p / q) + (1 - p) * log((1 - p) / (1 - q)); }

static int is_first_row(const double* dx, double first) {
  return fabs(dx[0] - first) + fabs(dx[1] + first) + fabs(dx[2]) + fabs(dx[3]) < 1e-13;
}

/* It puts the options back to their defaults. */
static double value_with(sl_divergence divergence, sl_divergence_options* options) {
  double value = NAN;
  CHECK((divergence == SL_KL ? sl_kl_divergence : sl_js_divergence)(
            F64(student, 2, 2), F64(teacher, 2, 2), SCALAR(&value), NULL, options, NULL) == SL_OK);
  *options = defaults;
  return value;
}

static void test_options(void) {
  const double forward = kl(0.5, 0.25);
  sl_divergence_options options = defaults;
  CHECK_NEAR(value_with(SL_KL, &options), forward / 2);
  CHECK_NEAR(value_with(SL_JS, &options), (kl(0.5, 0.375) + kl(0.25, 0.375)) / 4);
  options.reduction = SL_REDUCTION_SUM;
  CHECK_NEAR(value_with(SL_KL, &options), forward);
  options.reverse = 1;
  CHECK_NEAR(value_with(SL_KL, &options), kl(0.25, 0.5) / 2);
  options.beta = 0.25;
  CHECK_NEAR(value_with(SL_JS, &options), (kl(0.5, 0.3125) + 3 * kl(0.25, 0.3125)) / 8);
  sl_options scores = SL_OPTIONS_INIT;
  scores.temperature = 0.5;
  options.scores = &scores;
  CHECK_NEAR(value_with(SL_KL, &options), kl(0.5, 0.1) / 2);
  options.target = &(sl_target_scores){2, 0};
  CHECK_NEAR(value_with(SL_KL, &options), (forward + kl(0.1, 0.25)) / 2);
  options.target = &(sl_target_scores){1, 2};
  CHECK_NEAR(value_with(SL_KL, &options),
             (forward + kl(1 / (1 + exp(2 * tanh(log(3) / 2))), 0.25)) / 2);

  const sl_view* first_row = VIEW(((uint8_t[]){1, 0}), SL_BOOLEAN, 2);
  options.row_mask = first_row;
  CHECK_NEAR(value_with(SL_KL, &options), forward);
  /* What follows a shorter struct is not read. */
  options.row_mask = first_row;
  options.size = offsetof(sl_divergence_options, row_mask);
  CHECK_NEAR(value_with(SL_KL, &options), forward / 2);
}

static void test_backward(void) {
  double state[64];
  int64_t count = 0;
  CHECK(sl_divergence_state_size(F64(NULL, 2, 2), NULL, &count) == SL_OK && count > 0 &&
        count <= 64);
  sl_divergence_arrays arrays = SL_DIVERGENCE_ARRAYS_INIT;
  arrays.logits = F64(student, 2, 2);
  arrays.target_logits = F64(teacher, 2, 2);
  arrays.state = F64(state, count);
  double value = 0;
  CHECK(sl_kl_divergence(arrays.logits, arrays.target_logits, SCALAR(&value), arrays.state, NULL,
                         NULL) == SL_OK);
  double dx[4];
  double target_dx[4];
  arrays.grad = SCALAR(&one);
  arrays.dx = F64(dx, 2, 2);
  arrays.target_dx = F64(target_dx, 2, 2);
  size_t size = 1;
  CHECK(sl_divergence_workspace_size(SL_KL, &arrays, NULL, NULL, &size) == SL_OK && size == 0);
  CHECK(sl_run_divergence(SL_KL, &arrays, NULL, NULL) == SL_OK);
  CHECK(is_first_row(dx, -0.125));
  CHECK(is_first_row(target_dx, log(3) / 8));
}

static void test_one_pass(void) {
  double both[4];
  double values[2];
  memcpy(both, student, sizeof both);
  sl_divergence_arrays arrays = SL_DIVERGENCE_ARRAYS_INIT;
  arrays.logits = arrays.dx = F64(both, 2, 2);
  arrays.target_logits = F64(teacher, 2, 2);
  arrays.out = F64(values, 2);
  arrays.grad = F64(((double[]){4, 2}), 2);
  sl_divergence_options options = defaults;
  CHECK_REFUSED(sl_run_divergence(SL_KL, &arrays, &options, NULL), SL_ERROR_VALUE, "no mean");
  options.reduction = SL_REDUCTION_NONE;
  CHECK(sl_run_divergence(SL_KL, &arrays, &options, NULL) == SL_OK && values[1] == 0);
  CHECK_NEAR(values[0], kl(0.5, 0.25));
  CHECK(is_first_row(both, -1));
}

static void test_refusals(void) {
  double out = 0;
  int64_t count = 0;
  sl_divergence_arrays arrays = SL_DIVERGENCE_ARRAYS_INIT;
  arrays.logits = F64(student, 2, 2);
  arrays.target_logits = F64(teacher, 2, 2);
  arrays.out = SCALAR(&out);
  const sl_status value = SL_ERROR_VALUE;
  CHECK_REFUSED(sl_run_divergence(2, &arrays, NULL, NULL), value, "divergence is 2");
  CHECK_REFUSED(sl_run_divergence(SL_KL, NULL, NULL, NULL), value, "arrays is NULL");
  CHECK_REFUSED(sl_kl_divergence(arrays.logits, NULL, arrays.out, NULL, NULL, NULL), value,
                "target_logits");
  CHECK_REFUSED(sl_divergence_workspace_size(SL_KL, &arrays, NULL, NULL, NULL), value,
                "size is NULL");
  CHECK_REFUSED(sl_divergence_state_size(NULL, NULL, &count), value, "logits is NULL");
  CHECK_REFUSED(sl_divergence_state_size(arrays.logits, NULL, NULL), value, "count is NULL");
  sl_divergence_options options = defaults;
  options.beta = 2;
  CHECK_REFUSED(sl_run_divergence(SL_JS, &arrays, &options, NULL), value, "beta is 2");
  options.reduction = 3;
  CHECK_REFUSED(sl_run_divergence(SL_JS, &arrays, &options, NULL), value, "reduction is 3");
  options.size = 0;
  CHECK_REFUSED(sl_run_divergence(SL_JS, &arrays, &options, NULL), value,
                "SL_DIVERGENCE_OPTIONS_INIT");
  arrays.size = 0;
  CHECK_REFUSED(sl_run_divergence(SL_JS, &arrays, NULL, NULL), value, "SL_DIVERGENCE_ARRAYS_INIT");
  CHECK(out == 0);
}

int main(void) {
  student[1] = student[3] = teacher[3] = log(3);
  test_options();
  test_backward();
  test_one_pass();
  test_refusals();
  return failures != 0;
}
