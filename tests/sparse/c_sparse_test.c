/* Sparse and segment softmax from C, against known values. */
#include <softlight/sparse.h>
#include <stdlib.h>

#include "../api/check.h"

static const int64_t matrix[] = {2, 3};
static const int64_t three[] = {3};
static const int64_t four[] = {4};

static sl_view vector_of(const void* data, int32_t dtype, const int64_t* length) {
  const sl_view view = {data, dtype, 1, length, NULL};
  return view;
}

/* [[log 3, ., 0], [0, ., .]] from four entries out of order, one of them a duplicate. */
static void coalesces_and_normalises(void) {
  const int64_t rows[] = {1, 0, 0, 0};
  const int64_t columns[] = {0, 0, 2, 0};
  const double values[] = {0, 1, 0, log(3) - 1};
  const sl_view axes[] = {vector_of(rows, SL_I64, four), vector_of(columns, SL_I64, four)};
  const sl_view given = vector_of(values, SL_F64, four);
  int64_t indices[8], count = 0;
  int64_t indices_shape[] = {2, 4};
  const int64_t indices_strides[] = {4, 1};
  double sums[4], y[3], dx[3];
  const sl_view stacked = {indices, SL_I64, 2, indices_shape, indices_strides};
  const sl_view counted = {&count, SL_I64, 0, NULL, NULL};
  sl_view x = vector_of(sums, SL_F64, four);
  const sl_view out = vector_of(y, SL_F64, three);
  const sl_view out_dx = vector_of(dx, SL_F64, three);
  const double upstream[] = {1, 9, 0, 5, 9, 9};
  const sl_view dense = {upstream, SL_F64, 2, matrix, NULL};
  const int64_t first_axis = 0;
  sl_sparse_options options = SL_SPARSE_OPTIONS_INIT;
  sl_pattern pattern = SL_PATTERN_INIT;
  size_t size = 1, workspace = 1;
  void* memory = NULL;

  pattern.rank = 2;
  pattern.shape = matrix;
  pattern.indices = axes;
  pattern.index_arrays = 2;
  pattern.coalesced = 0;
  CHECK_REFUSED(sl_sparse_softmax(&pattern, &given, &x, NULL, NULL), SL_ERROR_VALUE, "coalesce");
  CHECK(sl_coalesce_workspace_size(&pattern, &given, &stacked, &x, &counted, NULL, &size) == SL_OK);
  CHECK(size == 0);
  CHECK(sl_coalesce(&pattern, &given, &stacked, &x, &counted, NULL) == SL_OK && count == 3);

  indices_shape[1] = count;
  x.shape = three;
  pattern.indices = &stacked;
  pattern.index_arrays = pattern.coalesced = 1;
  CHECK(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL) == SL_OK);
  CHECK_NEAR(y[0], 0.75);
  CHECK_NEAR(y[1], 0.25);
  CHECK_NEAR(y[2], 1);

  options.dense_grad = 1;
  CHECK(sl_sparse_softmax_backward(&pattern, &dense, &out, NULL, &out_dx, &options, NULL) == SL_OK);
  CHECK_NEAR(dx[0], 0.1875);
  CHECK_NEAR(dx[1], -0.1875);
  CHECK_NEAR(dx[2], 0);

  options.dense_grad = 0;
  options.dim = &first_axis;
  options.scale = 2;
  CHECK(sl_prepared_sizes(&pattern, 0, NULL, &size, &workspace) == SL_OK && workspace == 0);
  memory = malloc(size);
  CHECK(sl_prepare_pattern(&pattern, -2, memory, size, NULL) == SL_OK);
  CHECK(pattern.groups.data == memory && pattern.groups.size == size);
  CHECK(sl_sparse_log_softmax(&pattern, &x, &out, &options, NULL) == SL_OK);
  CHECK_NEAR(y[0], log(0.9));
  CHECK_NEAR(y[1], 0);
  CHECK_NEAR(y[2], log(0.1));
  CHECK_REFUSED(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL), SL_ERROR_VALUE, "prepared");
  free(memory);
}

static void takes_compressed_rows_and_segments(void) {
  const int32_t offsets[] = {0, 2, 3};
  const int32_t columns[] = {0, 2, 0};
  const int32_t others[] = {0, 1, 0};
  const double values[] = {0, 0, 0};
  const double upstream[] = {4, 100, 7};
  const int64_t two = 2;
  double y[3];
  const sl_view lines = vector_of(offsets, SL_I32, three);
  const sl_view indices = vector_of(columns, SL_I32, three);
  const sl_view other_indices = vector_of(others, SL_I32, three);
  const sl_view x = vector_of(values, SL_F64, three);
  const sl_view grad = vector_of(upstream, SL_F64, three);
  const sl_view out = vector_of(y, SL_F64, three);
  sl_sparse_options options = SL_SPARSE_OPTIONS_INIT;
  sl_arrays arrays = SL_ARRAYS_INIT;
  sl_pattern pattern = SL_PATTERN_INIT, other;
  size_t size = 1;

  pattern.layout = SL_CSR;
  pattern.rank = 2;
  pattern.shape = matrix;
  pattern.offsets = &lines;
  pattern.indices = &indices;
  other = pattern;
  other.indices = &other_indices;
  options.grad_pattern = &other;
  CHECK(sl_sparse_log_softmax_backward(&pattern, &grad, NULL, &x, &out, &options, NULL) == SL_OK);
  CHECK_NEAR(y[0], 2);
  CHECK_NEAR(y[1], -2);
  CHECK_NEAR(y[2], 0);

  arrays.x = &x;
  arrays.out = &out;
  pattern.layout = SL_SEGMENT_OFFSETS;
  pattern.indices = NULL;
  CHECK(sl_sparse_workspace_size(SL_SOFTMIN, &pattern, &arrays, NULL, NULL, &size) == SL_OK);
  CHECK(size == 0 && sl_run_sparse(SL_SOFTMIN, &pattern, &arrays, NULL, NULL) == SL_OK);
  CHECK(y[0] == 0.5 && y[1] == 0.5 && y[2] == 1);

  pattern.layout = SL_SEGMENT_IDS;
  pattern.offsets = NULL;
  pattern.indices = &indices;
  CHECK(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL) == SL_OK);
  CHECK(y[0] == 0.5 && y[1] == 1 && y[2] == 0.5);
  pattern.segments = &two;
  CHECK_REFUSED(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL), SL_ERROR_VALUE,
                "has 2 for entry 1");

  CHECK_REFUSED(sl_sparse_softmax(NULL, &x, &out, NULL, NULL), SL_ERROR_VALUE, "pattern");
  pattern.index_arrays = 17;
  CHECK_REFUSED(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL), SL_ERROR_VALUE, "index_arrays");
  pattern.layout = 5;
  CHECK_REFUSED(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL), SL_ERROR_VALUE, "layout is 5");
  pattern.size = 0;
  CHECK_REFUSED(sl_sparse_softmax(&pattern, &x, &out, NULL, NULL), SL_ERROR_VALUE, "PATTERN_INIT");
}

int main(void) {
  coalesces_and_normalises();
  takes_compressed_rows_and_segments();
  return failures != 0;
}
