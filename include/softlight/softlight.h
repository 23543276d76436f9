/* The C ABI (C99): the operations and options of softlight.hpp under the same names.
 * Every call checks its arguments before it writes anything, and is safe from any thread. */
#ifndef SOFTLIGHT_SOFTLIGHT_H
#define SOFTLIGHT_SOFTLIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SL_API __attribute__((visibility("default")))

/* Structs and calls hold these constants as int32_t, since the size of an enum is not fixed. */
typedef int32_t sl_status;
enum {
  SL_OK = 0,
  SL_ERROR_VALUE = 1,       /* A shape, number or combination of arguments is not allowed. */
  SL_ERROR_TYPE = 2,        /* An element type is not allowed. */
  SL_ERROR_INDEX = 3,       /* `dim` is out of range. */
  SL_ERROR_UNAVAILABLE = 4, /* The driver, NVRTC or the GPU is missing. */
  SL_ERROR_DEVICE = 5,      /* CUDA reported a failure. */
  SL_ERROR_MEMORY = 6,      /* Memory ran out. */
  SL_ERROR_OTHER = 7        /* Anything else, such as an exception from a callback. */
};

typedef int32_t sl_operation;
enum {
  SL_SOFTMAX = 0,
  SL_SOFTMIN = 1,
  SL_LOG_SOFTMAX = 2,
  SL_LOGSUMEXP = 3,
  SL_SOFTMAX_BACKWARD = 4,
  SL_SOFTMIN_BACKWARD = 5,
  SL_LOG_SOFTMAX_BACKWARD = 6,
  SL_LOGSUMEXP_BACKWARD = 7
};

enum { SL_F16 = 0, SL_BF16 = 1, SL_F32 = 2, SL_F64 = 3 };
/* A boolean is one byte, and any value but 0 is true. */
enum { SL_BOOLEAN = 4, SL_U8 = 5, SL_I32 = 6, SL_I64 = 7 };
enum { SL_EMPTY_ZERO = 0, SL_EMPTY_NAN = 1 };
enum { SL_REDUCTION_MEAN = 0, SL_REDUCTION_SUM = 1, SL_REDUCTION_NONE = 2 };
enum { SL_CPU = 0, SL_CUDA = 1 };
enum { SL_MAX_RANK = 16, SL_ALL_AXES = -1 };

/* A strided view over the caller's memory. Only the views that a call names as outputs are written
 * to. `shape` and `strides` are host memory, and are not kept after the call. */
typedef struct sl_view {
  const void* data; /* Element (0, ..., 0), aligned to its size. */
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements; NULL means row-major. */
} sl_view;

/* Query i includes the keys from i + diagonal - left to i + diagonal + right. */
typedef struct sl_window {
  int64_t left;
  int64_t right;
} sl_window;

typedef struct sl_philox {
  uint64_t seed;
  uint64_t offset;
} sl_philox;

/* Decides which elements dropout keeps. Set one of the two members. */
typedef struct sl_seed {
  const sl_philox* philox;
  /* An SL_I64 (seed, offset) on the device, an SL_BOOLEAN mask that broadcasts to x, or an SL_U8
   * mask of one bit an element (see sl_dropout_mask). */
  const sl_view* array;
} sl_seed;

/* The next three structs start with their own size, so that callers and libraries of different
 * releases work together. They grow only at the end, by members whose default is zero. Members that
 * an older caller lacks get their defaults. A newer caller is refused only if it has set a member
 * that the library does not know. */

typedef struct sl_options {
  size_t size;
  int64_t dim[SL_MAX_RANK]; /* The axes that make up a row; negative from the last. */
  int32_t dim_count;        /* The number of axes in `dim`, or SL_ALL_AXES. */
  int32_t empty;            /* The result for a row that is all excluded or -inf. */
  double scale;             /* Scores are (cap(scale * x) + biases) / temperature. */
  double temperature;
  int32_t accumulate;      /* Nonzero: add to the output instead of overwriting it. */
  int32_t batch_invariant; /* Nonzero: a row's bits depend on that row's values alone. */
  const sl_view* lse;      /* Forward calls: also write each row's logsumexp here. */
  const sl_view* grad_lse; /* Backward calls: the gradient with respect to `lse`. */

  /* NULL leaves an option out. All these pointers are to host memory, and none is kept. */
  double softcap;                 /* cap(s) = softcap * tanh(s / softcap); 0 means no cap. */
  const sl_view* bias[2];         /* Each of any float type, and broadcast to x. */
  const sl_view* row_temperature; /* Per row, in place of `temperature`. */
  const double* sink;             /* One more score in the denominator: one for all rows, */
  const sl_view* row_sink;        /* or one per row. */

  const sl_view* mask;    /* SL_BOOLEAN, broadcast to x; false is excluded. */
  const sl_view* lengths; /* Per row, SL_I32 or SL_I64: later positions are excluded. */
  int64_t causal;         /* Nonzero: query i includes the keys up to i + diagonal. */
  const sl_window* window;
  const int64_t* diagonal; /* By default, keys - queries. */

  double dropout; /* The chance that an element is dropped. Above 0 it needs a `seed`. */
  sl_seed seed;
  const sl_view* undropped; /* Forward calls: also write y as it was before dropout. */

  /* Backward calls: also write these gradients, each shaped like its argument. */
  const sl_view* grad_bias[2];
  const sl_view* grad_sink;
  const sl_view* grad_temperature;

  /* Softmax and softmin with a sink: also write the sink's probability in each row. A backward call
   * from y needs it, as `saved_sink_probability`, to write `grad_sink`. */
  const sl_view* sink_probability;
  const sl_view* saved_sink_probability;
} sl_options;

typedef struct sl_context {
  size_t size;
  struct {
    int32_t kind;
    int32_t index;
  } device;     /* Where every array of the call lives. */
  void* stream; /* A cudaStream_t or CUstream; NULL is the default stream. */
  /* GPU scratch memory, aligned to 16 bytes and valid until the stream has run the call. `allocate`
   * is called at most once a call, only if `size` is too small, and returns NULL on failure. */
  struct {
    void* data;
    size_t size;
    void* (*allocate)(void* user, size_t size);
    void* user;
  } workspace;
  int32_t threads; /* The most CPU threads to use; 0 means the default. */
  /* The caller's threads. `run` must call body(task, begin, end) on disjoint ranges that together
   * cover [0, count), and return when all have finished. */
  struct {
    void (*run)(void* user, int64_t count, void (*body)(void* task, int64_t begin, int64_t end),
                void* task);
    void* user;
  } parallel_for;
} sl_context;

/* A forward call takes `x` and `out`. A backward call takes `grad`, `out` (for dx) and one of `x`
 * and `y`. The others are NULL. */
typedef struct sl_arrays {
  size_t size;
  const sl_view* x;
  const sl_view* y;
  const sl_view* grad;
  const sl_view* out;
} sl_arrays;

/* Initialise each struct with its macro: `sl_options options = SL_OPTIONS_INIT;` */
/* clang-format off */
#define SL_OPTIONS_INIT {sizeof(sl_options), {-1}, 1, SL_EMPTY_ZERO, 1.0, 1.0, 0, 0, NULL, NULL, \
  0.0, {NULL, NULL}, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, \
  0.0, {NULL, NULL}, NULL, {NULL, NULL}, NULL, NULL, NULL, NULL}
#define SL_CONTEXT_INIT {sizeof(sl_context), {SL_CPU, 0}, NULL, {NULL, 0, NULL, NULL}, 0, {NULL, NULL}}
#define SL_ARRAYS_INIT {sizeof(sl_arrays), NULL, NULL, NULL, NULL}
/* clang-format on */

/* In every call, NULL for `options` or `context` means the defaults. */
SL_API sl_status sl_softmax(const sl_view* x, const sl_view* out, const sl_options* options,
                            const sl_context* context);
SL_API sl_status sl_softmin(const sl_view* x, const sl_view* out, const sl_options* options,
                            const sl_context* context);
SL_API sl_status sl_log_softmax(const sl_view* x, const sl_view* out, const sl_options* options,
                                const sl_context* context);
/* `out` has the shape of `x` with the axes of `dim` removed or of size 1. */
SL_API sl_status sl_logsumexp(const sl_view* x, const sl_view* out, const sl_options* options,
                              const sl_context* context);

/* Give the forward call's output `y` or its input `x`, and NULL for the other. */
SL_API sl_status sl_softmax_backward(const sl_view* grad, const sl_view* y, const sl_view* x,
                                     const sl_view* dx, const sl_options* options,
                                     const sl_context* context);
SL_API sl_status sl_softmin_backward(const sl_view* grad, const sl_view* y, const sl_view* x,
                                     const sl_view* dx, const sl_options* options,
                                     const sl_context* context);
SL_API sl_status sl_log_softmax_backward(const sl_view* grad, const sl_view* y, const sl_view* x,
                                         const sl_view* dx, const sl_options* options,
                                         const sl_context* context);
/* `grad` holds one value a row. */
SL_API sl_status sl_logsumexp_backward(const sl_view* grad, const sl_view* x, const sl_view* dx,
                                       const sl_options* options, const sl_context* context);

/* Writes the mask that dropout draws for an array of this shape; true means kept. `out` is
 * row-major: SL_BOOLEAN of that shape, or SL_U8 of ceil(elements / 8) bytes, with element e in bit
 * e % 8 of byte e / 8. */
SL_API sl_status sl_dropout_mask(int32_t rank, const int64_t* shape, double dropout,
                                 const sl_seed* seed, const sl_view* out,
                                 const sl_context* context);

/* Runs any operation. The named functions are shorthand for it. */
SL_API sl_status sl_run(sl_operation operation, const sl_arrays* arrays, const sl_options* options,
                        const sl_context* context);

/* The bytes of workspace that sl_run needs for these same arguments; most calls need none. */
SL_API sl_status sl_workspace_size(sl_operation operation, const sl_arrays* arrays,
                                   const sl_options* options, const sl_context* context,
                                   size_t* size);

/* Makes `context` one for compiling. A call made with it checks its arguments, and puts the kernels
 * that it would launch on `gpu` in the disk cache. It launches nothing and touches no array. `gpu`
 * is an architecture ("sm_90"), an architecture with a number of multiprocessors ("sm_90:114"), or
 * a GPU of this machine ("cuda:0"). */
SL_API sl_status sl_prepare(const char* gpu, sl_context* context);

/* A dummy address for an array in a call with that context. No memory lies behind it. It is aligned
 * like a GPU allocation, and far from the last few thousand placeholders. */
SL_API void* sl_placeholder(void);

/* The message of this thread's last failed call, or "". It is valid until the next failure. */
SL_API const char* sl_last_error(void);

SL_API const char* sl_version(void);

/* Calls `visit` for each line of `softlight info`; `remedy` is "" when nothing is missing. The
 * strings last until `visit` returns. Initialises CUDA if it is present. */
SL_API sl_status sl_info(void (*visit)(void* user, const char* name, const char* value,
                                       const char* remedy),
                         void* user);

#ifdef __cplusplus
}
#endif

#endif
