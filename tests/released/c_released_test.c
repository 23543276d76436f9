/* A C program that was built against a release keeps working. The build supplies that release's
 * layout.inc and prototypes.inc. */
#include <softlight/loss.h>
#include <softlight/sparse.h>
#include <stddef.h>

#include "api/check.h"

/* A prototype that conflicts with today's does not compile. */
#include "prototypes.inc"

static void test_layout(void) {
#define CONSTANT(name, value) CHECK((name) == (value));
#define FIXED(type, bytes) CHECK(sizeof(type) == (bytes));
#define GROWING(type, bytes) CHECK(sizeof(type) >= (bytes));
#define FIELD(type, name, offset, bytes) \
  CHECK(offsetof(type, name) == (offset) && sizeof(((type*)0)->name) == (bytes));
#include "layout.inc" /* NOLINT(readability-duplicate-include) */
#undef CONSTANT
#undef FIXED
#undef GROWING
#undef FIELD
}

#define CONSTANT(name, value)
#define FIXED(type, bytes)
#define GROWING(type, bytes) type##_released = (bytes),
#define FIELD(type, name, offset, bytes)
enum {
#include "layout.inc" /* NOLINT(readability-duplicate-include) */
};

/* An old program's struct ends at its released size, and anything may lie behind it. */
typedef struct old_struct {
  size_t words[128];
} old_struct;

static const void* cut(old_struct* old, const void* today, size_t size) {
  memset(old, 0xA5, sizeof *old);
  memcpy(old, today, size);
  old->words[0] = size;
  return old;
}

#define OLD(type, today) ((const type*)cut(&(old_struct){{0}}, &(today), type##_released))

static const int64_t three[] = {3};
static const double scores[] = {0, 1, 3};
static const sl_view x = {scores, SL_F64, 1, three, NULL};

static void test_dense_call(void) {
  double y[3];
  const sl_view out = {y, SL_F64, 1, three, NULL};
  sl_arrays arrays = SL_ARRAYS_INIT;
  sl_options options = SL_OPTIONS_INIT;
  const sl_context context = SL_CONTEXT_INIT;
  arrays.x = &x;
  arrays.out = &out;
  options.scale = log(2);
  CHECK(sl_run(SL_SOFTMAX, OLD(sl_arrays, arrays), OLD(sl_options, options),
               OLD(sl_context, context)) == SL_OK);
  CHECK_NEAR(y[2], 8.0 / 11);
}

static void test_sharded_loss(void) {
  const int64_t one = 1;
  double loss = 0, record[64];
  int64_t gathered[] = {1, 0};
  const sl_view target = {&one, SL_I64, 0, NULL, NULL}, out = {&loss, SL_F64, 0, NULL, NULL};
  const sl_view partial = {record, SL_F64, 1, &gathered[1], NULL};
  const sl_view partials = {record, SL_F64, 2, gathered, NULL};
  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  sl_loss_options options = SL_LOSS_OPTIONS_INIT;
  sl_options doubling = SL_OPTIONS_INIT;
  sl_shard shard = SL_SHARD_INIT;
  arrays.logits = &x;
  arrays.target = &target;
  arrays.out = &out;
  doubling.scale = log(2);
  options.scores = OLD(sl_options, doubling);
  CHECK(sl_loss_state_size(SL_CROSS_ENTROPY, &arrays, &options, &gathered[1]) == SL_OK);
  CHECK(gathered[1] <= 64);
  shard.total = 3;
  for (int step = 0; step < 2; ++step) {
    shard.partial = step == 0 ? &partial : NULL;
    shard.partials = step == 1 ? &partials : NULL;
    options.shard = OLD(sl_shard, shard);
    CHECK(sl_run_loss(SL_CROSS_ENTROPY, OLD(sl_loss_arrays, arrays), OLD(sl_loss_options, options),
                      NULL) == SL_OK);
  }
  CHECK_NEAR(loss, log(11.0 / 2));
}

static void test_segments(void) {
  const int32_t segments[] = {1, 0, 1};
  double y[3];
  const sl_view ids = {segments, SL_I32, 1, three, NULL}, out = {y, SL_F64, 1, three, NULL};
  sl_pattern pattern = SL_PATTERN_INIT;
  sl_sparse_options options = SL_SPARSE_OPTIONS_INIT;
  pattern.layout = SL_SEGMENT_IDS;
  pattern.indices = &ids;
  options.scale = log(2);
  CHECK(sl_sparse_softmax(OLD(sl_pattern, pattern), &x, &out, OLD(sl_sparse_options, options),
                          NULL) == SL_OK);
  CHECK_NEAR(y[1], 1.0);
  CHECK_NEAR(y[2], 8.0 / 9);
}

int main(void) {
  test_layout();
  test_dense_call();
  test_sharded_loss();
  test_segments();
  return failures != 0;
}
