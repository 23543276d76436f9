/* The GPU members of sl_context reach the back end. The driver is the mock of tests/jit, which runs
 * no kernel, so the arrays need not exist. */
#include <dlfcn.h>

#include "check.h"

static const int64_t one_long_row[] = {1 << 26};
static char* const nowhere = (char*)((uintptr_t)1 << 44);
static char* const scratch = (char*)((uintptr_t)1 << 45);

static void* record_size(void* asked, size_t size) {
  *(size_t*)asked = size;
  return scratch;
}

/* The call needs a workspace, and a device that exists; the context brings both. */
static void test_prepare(void) {
  sl_context context = SL_CONTEXT_INIT;
  CHECK_REFUSED(sl_prepare("sm_1", &context), SL_ERROR_VALUE, "sm_90");
  CHECK_REFUSED(sl_prepare(NULL, &context), SL_ERROR_VALUE, "gpu is NULL");
  CHECK_REFUSED(sl_prepare("sm_80", NULL), SL_ERROR_VALUE, "context is NULL");
  context.size = sizeof context.size;
  CHECK_REFUSED(sl_prepare("sm_80", &context), SL_ERROR_VALUE, "SL_CONTEXT_INIT");
  CHECK(context.device.kind == SL_CPU);

  context.size = sizeof context;
  CHECK(sl_prepare("sm_80", &context) == SL_OK && context.device.kind == SL_CUDA);
  const sl_view x = {sl_placeholder(), SL_F32, 1, one_long_row, NULL};
  const sl_view y = {sl_placeholder(), SL_F32, 1, one_long_row, NULL};
  CHECK(x.data != y.data && sl_log_softmax(&x, &y, NULL, &context) == SL_OK);
}

int main(int count, char** words) {
  void* driver = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (driver == NULL) {
    puts("give the path of the mock libcuda.so.1");
    return 1;
  }
  const sl_view view = {nowhere, SL_F32, 1, one_long_row, NULL};
  const sl_arrays arrays = {sizeof arrays, &view, NULL, NULL, &view};
  sl_context context = SL_CONTEXT_INIT;
  context.device.kind = SL_CUDA;
  size_t needed = 0;
  CHECK(sl_workspace_size(SL_SOFTMAX, &arrays, NULL, &context, &needed) == SL_OK && needed > 0);
  CHECK_REFUSED(sl_run(SL_SOFTMAX, &arrays, NULL, &context), SL_ERROR_VALUE, "workspace");

  size_t asked = 0;
  context.workspace.allocate = record_size;
  context.workspace.user = &asked;
  CHECK(sl_run(SL_SOFTMAX, &arrays, NULL, &context) == SL_OK && asked == needed);
  context.workspace.data = scratch;
  context.workspace.size = needed;
  asked = 0;
  CHECK(sl_run(SL_SOFTMAX, &arrays, NULL, &context) == SL_OK && asked == 0);

  void* (*stream_of_device_1)(void) = NULL;
  *(void**)&stream_of_device_1 = dlsym(driver, "mock_stream_of_device_1");
  context.stream = stream_of_device_1();
  CHECK_REFUSED(sl_run(SL_SOFTMAX, &arrays, NULL, &context), SL_ERROR_VALUE, "belongs to GPU 1");
  context.device.index = 1;
  context.workspace.size = 0;
  CHECK(sl_run(SL_SOFTMAX, &arrays, NULL, &context) == SL_OK);
  test_prepare();
  return failures != 0;
}
