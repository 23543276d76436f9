/* Bad arguments, messages, and callers built against an older or a newer header. */
#include <pthread.h>

#include "check.h"

static const double x[2] = {0, 1};
static double y[2];
static const int64_t shape[] = {2};
static const sl_view x_view = {x, SL_F64, 1, shape, NULL};
static const sl_view y_view = {y, SL_F64, 1, shape, NULL};

static sl_status with_x(sl_view view) { return sl_softmax(&view, &y_view, NULL, NULL); }
static sl_status with_options(const void* options) {
  return sl_softmax(&x_view, &y_view, options, NULL);
}
static sl_status with_context(const sl_context* context) {
  return sl_softmax(&x_view, &y_view, NULL, context);
}

static void test_bad_views(void) {
  CHECK_REFUSED(with_x((sl_view){x, 256 + SL_F64, 1, shape, NULL}), SL_ERROR_TYPE, "dtype is 259");
  CHECK_REFUSED(with_x((sl_view){x, SL_I64, 1, shape, NULL}), SL_ERROR_TYPE, "i64");
  CHECK_REFUSED(with_x((sl_view){x, SL_F64, -1, shape, NULL}), SL_ERROR_VALUE, "x->rank is -1");
  CHECK_REFUSED(with_x((sl_view){x, SL_F64, 17, shape, NULL}), SL_ERROR_VALUE, "x->rank is 17");
  CHECK_REFUSED(with_x((sl_view){x, SL_F64, 1, NULL, NULL}), SL_ERROR_VALUE, "x->shape is NULL");
  CHECK_REFUSED(with_x((sl_view){NULL, SL_F64, 1, shape, NULL}), SL_ERROR_VALUE, "null");
  CHECK_REFUSED(sl_softmax(&x_view, NULL, NULL, NULL), SL_ERROR_VALUE, "out");
  CHECK_REFUSED(sl_softmax_backward(&x_view, &x_view, &x_view, &y_view, NULL, NULL), SL_ERROR_VALUE,
                "softmax_backward");
}

static void test_bad_calls(void) {
  const sl_arrays arrays = {sizeof arrays, &x_view, NULL, NULL, &y_view};
  CHECK_REFUSED(sl_run(256, &arrays, NULL, NULL), SL_ERROR_VALUE, "operation is 256");
  CHECK_REFUSED(sl_run(SL_SOFTMAX, NULL, NULL, NULL), SL_ERROR_VALUE, "arrays is NULL");
  CHECK_REFUSED(sl_workspace_size(SL_SOFTMAX, &arrays, NULL, NULL, NULL), SL_ERROR_VALUE, "size");
  CHECK_REFUSED(sl_info(NULL, NULL), SL_ERROR_VALUE, "visit is NULL");

  sl_options options = SL_OPTIONS_INIT;
  options.dim[0] = 1;
  CHECK_REFUSED(with_options(&options), SL_ERROR_INDEX, "dim");
  options.dim_count = 17;
  CHECK_REFUSED(with_options(&options), SL_ERROR_VALUE, "dim_count is 17");
  options.dim_count = SL_ALL_AXES;
  options.empty = 256;
  CHECK_REFUSED(with_options(&options), SL_ERROR_VALUE, "empty is 256");

  sl_context context = SL_CONTEXT_INIT;
  context.device.kind = 256;
  CHECK_REFUSED(with_context(&context), SL_ERROR_VALUE, "device.kind is 256");
  context.device.kind = SL_CUDA;
  context.device.index = 1000;
  const sl_status status = with_context(&context);
  CHECK(status == SL_ERROR_UNAVAILABLE ||
        (status == SL_ERROR_VALUE && strstr(sl_last_error(), "index is 1000") != NULL));
}

static void test_bad_masks_and_seeds(void) {
  sl_options options = SL_OPTIONS_INIT;
  options.bias[1] = &(sl_view){x, SL_I64 + 1, 1, shape, NULL};
  CHECK_REFUSED(with_options(&options), SL_ERROR_TYPE, "bias[1]->dtype is 8");
  options.bias[1] = NULL;
  options.mask = &x_view;
  CHECK_REFUSED(with_options(&options), SL_ERROR_TYPE, "mask");
  options.mask = NULL;
  options.dropout = 0.5;
  CHECK_REFUSED(with_options(&options), SL_ERROR_VALUE, "seed is missing");
  options.seed = (sl_seed){&(sl_philox){0, 0}, &x_view};
  CHECK_REFUSED(with_options(&options), SL_ERROR_VALUE, "both philox and array");

  const sl_seed seed = {&(sl_philox){0, 0}, NULL};
  const sl_view mask = {y, SL_BOOLEAN, 1, shape, NULL};
  CHECK_REFUSED(sl_dropout_mask(17, shape, 0, &seed, &mask, NULL), SL_ERROR_VALUE, "rank is 17");
  CHECK_REFUSED(sl_dropout_mask(1, NULL, 0, &seed, &mask, NULL), SL_ERROR_VALUE, "shape is NULL");
  CHECK_REFUSED(sl_dropout_mask(1, shape, 0, NULL, &mask, NULL), SL_ERROR_VALUE, "seed is NULL");
  CHECK_REFUSED(sl_dropout_mask(1, shape, 0, &seed, NULL, NULL), SL_ERROR_VALUE, "out is NULL");
  CHECK_REFUSED(sl_dropout_mask(1, shape, 0, &seed, &y_view, NULL), SL_ERROR_TYPE, "out");
}

static void test_other_releases(void) {
  struct {
    sl_options known;
    int64_t added;
  } newer = {SL_OPTIONS_INIT, 1};
  newer.known.size = sizeof newer;
  CHECK_REFUSED(with_options(&newer), SL_ERROR_VALUE, "newer release");
  newer.added = 0;
  CHECK(with_options(&newer) == SL_OK);

  /* A struct that ends after `scale`; what lies beyond it must not count. */
  sl_options older = SL_OPTIONS_INIT;
  older.size = offsetof(sl_options, temperature);
  older.scale = log(3);
  memset((char*)&older + older.size, 0xff, sizeof older - older.size);
  CHECK(with_options(&older) == SL_OK);
  CHECK_NEAR(y[0], 0.25);

  /* A library that ends at `grad_lse` takes our defaults only if every later byte is zero. */
  const sl_options defaults = SL_OPTIONS_INIT;
  for (size_t byte = offsetof(sl_options, softcap); byte < sizeof defaults; ++byte) {
    CHECK(((const char*)&defaults)[byte] == 0);
  }

  const size_t bad_sizes[] = {0, sizeof older - 1, (size_t)1 << 40};
  for (int index = 0; index < 3; ++index) {
    older.size = bad_sizes[index];
    CHECK_REFUSED(with_options(&older), SL_ERROR_VALUE, "SL_OPTIONS_INIT");
  }
}

/* Built programs rely on these numbers: a later release may only add to them. */
static void test_layout(void) {
  CHECK(sizeof(sl_view) == 32 && offsetof(sl_view, rank) == 12 && offsetof(sl_view, shape) == 16);
  CHECK(offsetof(sl_options, dim_count) == 136 && offsetof(sl_options, scale) == 144);
  CHECK(offsetof(sl_options, accumulate) == 160 && offsetof(sl_options, grad_lse) == 176);
  CHECK(offsetof(sl_context, stream) == 16 && offsetof(sl_context, threads) == 56);
  CHECK(offsetof(sl_context, parallel_for) == 64 && offsetof(sl_arrays, out) == 32);
  CHECK(offsetof(sl_options, softcap) == 184 && offsetof(sl_options, sink) == 216);
  CHECK(offsetof(sl_options, causal) == 248 && offsetof(sl_options, seed) == 280);
  CHECK(offsetof(sl_options, grad_bias) == 304 && offsetof(sl_options, grad_temperature) == 328);
  CHECK(offsetof(sl_options, sink_probability) == 336);
  CHECK(offsetof(sl_options, saved_sink_probability) == 344);
  CHECK(offsetof(sl_window, right) == 8 && offsetof(sl_philox, offset) == 8);
  CHECK(offsetof(sl_seed, array) == 8);
  /* Padding at the end would hide a later member from the size. */
  CHECK(sizeof(sl_options) == 352 && sizeof(sl_context) == 80 && sizeof(sl_arrays) == 40);
}

static void* fail_on_this_thread(void* unused) {
  CHECK(strcmp(sl_last_error(), "") == 0);
  CHECK_REFUSED(sl_info(NULL, NULL), SL_ERROR_VALUE, "visit");
  return unused;
}

static void test_message_is_per_thread(void) {
  CHECK(sl_run(-7, NULL, NULL, NULL) == SL_ERROR_VALUE);
  char message[256];
  snprintf(message, sizeof message, "%s", sl_last_error());
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fail_on_this_thread, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  CHECK(message[0] != '\0' && strcmp(message, sl_last_error()) == 0);
}

static void find_version(void* found, const char* name, const char* value, const char* remedy) {
  if (strcmp(name, "version") == 0) *(int*)found = strcmp(value, sl_version()) == 0 && !*remedy;
}

/* From throwing_callback.cpp. */
void throw_from_callback(void* what, const char* name, const char* value, const char* remedy);

static void test_info(void) {
  int found = 0;
  CHECK(sl_info(find_version, &found) == SL_OK && found);
  CHECK(strcmp(sl_version(), SOFTLIGHT_VERSION) == 0);
  CHECK_REFUSED(sl_info(throw_from_callback, "bad_alloc"), SL_ERROR_MEMORY, "memory");
  CHECK_REFUSED(sl_info(throw_from_callback, "exception"), SL_ERROR_OTHER, "from the callback");
  CHECK_REFUSED(sl_info(throw_from_callback, "int"), SL_ERROR_OTHER, "callback threw");
}

int main(void) {
  test_bad_views();
  test_bad_calls();
  test_bad_masks_and_seeds();
  CHECK(y[0] == 0 && y[1] == 0);
  test_other_releases();
  test_layout();
  test_message_is_per_thread();
  test_info();
  return failures != 0;
}
