// The dense entry points of softlight.h, and those of shard.h.
#include "capi/arguments.hpp"
#include "capi/status.hpp"

namespace softlight::c_abi {
namespace {

sl_status backward(sl_operation operation, const sl_view* grad, const sl_view* y, const sl_view* x,
                   const sl_view* dx, const sl_options* options, const sl_context* context) {
  const sl_arrays arrays = {.size = sizeof arrays, .x = x, .y = y, .grad = grad, .out = dx};
  return sl_run(operation, &arrays, options, context);
}

sl_status forward(sl_operation operation, const sl_view* x, const sl_view* out,
                  const sl_options* options, const sl_context* context) {
  const sl_arrays arrays = {.size = sizeof arrays, .x = x, .y = {}, .grad = {}, .out = out};
  return sl_run(operation, &arrays, options, context);
}

}  // namespace
}  // namespace softlight::c_abi

namespace c_abi = softlight::c_abi;

sl_status sl_softmax(const sl_view* x, const sl_view* out, const sl_options* options,
                     const sl_context* context) {
  return c_abi::forward(SL_SOFTMAX, x, out, options, context);
}

sl_status sl_softmin(const sl_view* x, const sl_view* out, const sl_options* options,
                     const sl_context* context) {
  return c_abi::forward(SL_SOFTMIN, x, out, options, context);
}

sl_status sl_log_softmax(const sl_view* x, const sl_view* out, const sl_options* options,
                         const sl_context* context) {
  return c_abi::forward(SL_LOG_SOFTMAX, x, out, options, context);
}

sl_status sl_logsumexp(const sl_view* x, const sl_view* out, const sl_options* options,
                       const sl_context* context) {
  return c_abi::forward(SL_LOGSUMEXP, x, out, options, context);
}

sl_status sl_softmax_backward(const sl_view* grad, const sl_view* y, const sl_view* x,
                              const sl_view* dx, const sl_options* options,
                              const sl_context* context) {
  return c_abi::backward(SL_SOFTMAX_BACKWARD, grad, y, x, dx, options, context);
}

sl_status sl_softmin_backward(const sl_view* grad, const sl_view* y, const sl_view* x,
                              const sl_view* dx, const sl_options* options,
                              const sl_context* context) {
  return c_abi::backward(SL_SOFTMIN_BACKWARD, grad, y, x, dx, options, context);
}

sl_status sl_log_softmax_backward(const sl_view* grad, const sl_view* y, const sl_view* x,
                                  const sl_view* dx, const sl_options* options,
                                  const sl_context* context) {
  return c_abi::backward(SL_LOG_SOFTMAX_BACKWARD, grad, y, x, dx, options, context);
}

sl_status sl_logsumexp_backward(const sl_view* grad, const sl_view* x, const sl_view* dx,
                                const sl_options* options, const sl_context* context) {
  return c_abi::backward(SL_LOGSUMEXP_BACKWARD, grad, nullptr, x, dx, options, context);
}

sl_status sl_dropout_mask(int32_t rank, const int64_t* shape, double dropout, const sl_seed* seed,
                          const sl_view* out, const sl_context* context) {
  return c_abi::guarded([&] {
    c_abi::require(seed != nullptr, "seed");
    c_abi::require(out != nullptr, "out");
    softlight::dropout_mask(c_abi::to_shape(rank, shape), dropout, c_abi::to_seed(*seed),
                            c_abi::to_view(*out, "out"), c_abi::to_context(context));
  });
}

sl_status sl_run(sl_operation operation, const sl_arrays* arrays, const sl_options* options,
                 const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::run(c_abi::to_operation(operation), c_abi::to_arrays(arrays),
                   c_abi::to_options(options), c_abi::to_context(context));
  });
}

sl_status sl_workspace_size(sl_operation operation, const sl_arrays* arrays,
                            const sl_options* options, const sl_context* context, size_t* size) {
  return c_abi::guarded([&] {
    c_abi::require(size != nullptr, "size");
    *size = softlight::workspace_size(c_abi::to_operation(operation), c_abi::to_arrays(arrays),
                                      c_abi::to_options(options), c_abi::to_context(context));
  });
}

sl_status sl_partial_size(sl_operation operation, const sl_arrays* arrays,
                          const sl_options* options, int64_t* count) {
  return c_abi::guarded([&] {
    c_abi::require(count != nullptr, "count");
    *count = softlight::partial_size(c_abi::to_operation(operation), c_abi::to_arrays(arrays),
                                     c_abi::to_options(options));
  });
}

sl_status sl_run_sharded(sl_operation operation, const sl_arrays* arrays, const sl_options* options,
                         const sl_shard* shard, const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::run_sharded(c_abi::to_operation(operation), c_abi::to_arrays(arrays),
                           c_abi::to_options(options), c_abi::to_shard(shard),
                           c_abi::to_context(context));
  });
}

sl_status sl_sharded_workspace_size(sl_operation operation, const sl_arrays* arrays,
                                    const sl_options* options, const sl_shard* shard,
                                    const sl_context* context, size_t* size) {
  return c_abi::guarded([&] {
    c_abi::require(size != nullptr, "size");
    *size = softlight::sharded_workspace_size(c_abi::to_operation(operation),
                                              c_abi::to_arrays(arrays), c_abi::to_options(options),
                                              c_abi::to_shard(shard), c_abi::to_context(context));
  });
}
