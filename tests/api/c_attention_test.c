/* Biases, masks, dropout and their gradients reach the core from C, with their meanings. */
#include "check.h"

#define VIEW(data, dtype, rank) (&(sl_view){data, dtype, rank, shape, NULL})

/* Two rows, whose softmaxes are (1/4, 3/4) and (1/2, 1/2). */
static double x[4];
static const double grad[4] = {1, 0, 0, 2};
static double y[4];
static double dx[4];

static const int64_t shape[] = {2, 2};
static const sl_options defaults = SL_OPTIONS_INIT;

/* Whether softmax gives these four results. It puts the options back to their defaults. */
static int gives(sl_options* options, double y0, double y1, double y2, double y3) {
  const sl_status status = sl_softmax(VIEW(x, SL_F64, 2), VIEW(y, SL_F64, 2), options, NULL);
  *options = defaults;
  return status == SL_OK &&
         fabs(y[0] - y0) + fabs(y[1] - y1) + fabs(y[2] - y2) + fabs(y[3] - y3) < 1e-13;
}

static sl_status backward(const sl_view* saved_y, const sl_view* saved_x,
                          const sl_options* options) {
  return sl_softmax_backward(VIEW(grad, SL_F64, 2), saved_y, saved_x, VIEW(dx, SL_F64, 2), options,
                             NULL);
}

static void test_scores(void) {
  sl_options options = defaults;
  options.softcap = 1;
  const double capped = 1 / (1 + exp(0.8)); /* tanh(ln 3) = 0.8 */
  CHECK(gives(&options, capped, 1 - capped, 0.5, 0.5));

  const double first[] = {log(3), 0};
  const double second[] = {0, log(4)};
  options.bias[0] = VIEW(first, SL_F64, 1);
  options.bias[1] = VIEW(second, SL_F64, 1);
  CHECK(gives(&options, 0.2, 0.8, 3.0 / 7, 4.0 / 7));

  const float temperatures[] = {0.5F, 2};
  options.row_temperature = VIEW(temperatures, SL_F32, 1);
  CHECK(gives(&options, 0.1, 0.9, 0.5, 0.5));

  options.sink = &(double){0};
  CHECK(gives(&options, 0.2, 0.6, 0.4, 0.4));
  options.row_sink = VIEW(second, SL_F64, 1);
  CHECK(gives(&options, 0.2, 0.6, 0.25, 0.25));
}

static void test_exclusions(void) {
  sl_options options = defaults;
  const uint8_t mask[] = {0, 1, 7, 0};
  options.mask = VIEW(mask, SL_BOOLEAN, 2);
  CHECK(gives(&options, 0, 1, 1, 0));

  const int32_t narrow[] = {2, 1};
  const int64_t wide[] = {0, 2};
  options.lengths = VIEW(narrow, SL_I32, 1);
  CHECK(gives(&options, 0.25, 0.75, 1, 0));
  options.lengths = VIEW(wide, SL_I64, 1);
  CHECK(gives(&options, 0, 0, 0.5, 0.5));

  options.causal = 1;
  CHECK(gives(&options, 1, 0, 0.5, 0.5));
  options.causal = 1;
  options.diagonal = &(int64_t){-1};
  CHECK(gives(&options, 0, 0, 1, 0));
  options.window = &(sl_window){.left = 0, .right = 1};
  CHECK(gives(&options, 0.25, 0.75, 0, 1));
}

/* With seed and offset 0, Philox's lanes are e8d5 6627 c58d e169 ac4c bc57 dbd8 9b00. */
static const double chance = 0.875; /* e000 */

static void test_dropout(void) {
  const int64_t pair[] = {0, 0};
  const uint8_t bytes[] = {1, 0, 0, 1};
  const uint8_t bits = 0x9;
  const sl_seed seeds[] = {{&(sl_philox){0, 0}, NULL},
                           {NULL, VIEW(pair, SL_I64, 1)},
                           {NULL, VIEW(bytes, SL_BOOLEAN, 2)},
                           {NULL, &(sl_view){&bits, SL_U8, 1, (const int64_t[]){1}, NULL}}};
  for (int index = 0; index < 4; ++index) {
    double undropped[4] = {0};
    sl_options same = defaults;
    same.dropout = chance;
    same.seed = seeds[index];
    sl_options options = same;
    options.undropped = VIEW(undropped, SL_F64, 2);
    CHECK(gives(&options, 2, 0, 0, 4));
    CHECK_NEAR(undropped[1], 0.75);
    CHECK(backward(VIEW(undropped, SL_F64, 2), NULL, &same) == SL_OK);
    CHECK_NEAR(dx[0], 8 * 0.1875);
  }
}

static void test_dropout_mask(void) {
  const int64_t elements[] = {64};
  uint8_t bytes[64];
  const sl_view byte_view = {bytes, SL_BOOLEAN, 1, elements, NULL};
  const sl_seed zero = {&(sl_philox){0, 0}, NULL};
  CHECK(sl_dropout_mask(1, elements, chance, &zero, &byte_view, NULL) == SL_OK);
  CHECK(memcmp(bytes, (const uint8_t[]){1, 0, 0, 1, 0, 0, 0, 0}, 8) == 0);

  /* The struct's two members are the array's two numbers, in that order. */
  const int64_t pair[] = {5, 9};
  const sl_seed as_struct = {&(sl_philox){.seed = 5, .offset = 9}, NULL};
  const sl_seed as_array = {NULL, VIEW(pair, SL_I64, 1)};
  uint8_t bits[8];
  const sl_view bit_view = {bits, SL_U8, 1, (const int64_t[]){8}, NULL};
  CHECK(sl_dropout_mask(1, elements, 0.5, &as_struct, &byte_view, NULL) == SL_OK);
  CHECK(sl_dropout_mask(1, elements, 0.5, &as_array, &bit_view, NULL) == SL_OK);
  for (int element = 0; element < 64; ++element) {
    CHECK(bytes[element] == (bits[element / 8] >> element % 8 & 1));
  }
}

static void test_gradients(void) {
  const double zeros[4] = {0};
  const double ones[] = {1, 1};
  double of_shared[2];
  double of_whole[4];
  double of_sink[2];
  double of_temperature[2];
  sl_options options = defaults;
  options.bias[0] = VIEW(zeros, SL_F64, 1);
  options.bias[1] = VIEW(zeros, SL_F64, 2);
  options.row_sink = VIEW(zeros, SL_F64, 1);
  options.row_temperature = VIEW(ones, SL_F64, 1);
  options.grad_bias[0] = VIEW(of_shared, SL_F64, 1);
  options.grad_bias[1] = VIEW(of_whole, SL_F64, 2);
  options.grad_sink = VIEW(of_sink, SL_F64, 1);
  options.grad_temperature = VIEW(of_temperature, SL_F64, 1);
  CHECK(backward(NULL, VIEW(x, SL_F64, 2), &options) == SL_OK);
  /* y is (0.2, 0.6) and (0.4, 0.4), so the scores' gradients are (0.16, -0.12) and (-0.32, 0.48).
   */
  CHECK_NEAR(dx[3], 0.48);
  CHECK_NEAR(of_shared[1], -0.12 + 0.48);
  CHECK_NEAR(of_whole[2], -0.32);
  CHECK_NEAR(of_sink[1], -0.2 * 0.8);
  CHECK_NEAR(of_temperature[0], 0.12 * log(3));
}

static void test_sink_gradient_from_y(void) {
  const double sink = 0;
  double probability[2];
  sl_options options = defaults;
  options.sink = &sink;
  options.sink_probability = VIEW(probability, SL_F64, 1);
  CHECK(gives(&options, 0.2, 0.6, 0.4, 0.4));
  CHECK_NEAR(probability[0], 0.2);

  double of_sink;
  options.sink = &sink;
  options.saved_sink_probability = VIEW(probability, SL_F64, 1);
  options.grad_sink = VIEW(&of_sink, SL_F64, 0);
  CHECK(backward(VIEW(y, SL_F64, 2), NULL, &options) == SL_OK);
  CHECK_NEAR(dx[3], 0.48);
  CHECK_NEAR(of_sink, -0.2 * 0.2 - 0.2 * 0.8);
}

int main(void) {
  x[1] = log(3);
  x[2] = x[3] = log(2);
  test_scores();
  test_exclusions();
  test_dropout();
  test_dropout_mask();
  test_gradients();
  test_sink_gradient_from_y();
  return failures != 0;
}
