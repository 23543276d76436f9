// The entry points of loss.h.
#include "capi/arguments.hpp"
#include "capi/status.hpp"
#include "softlight/loss.h"
#include "softlight/loss.hpp"

namespace softlight::c_abi {
namespace {

Loss to_loss(sl_loss loss) {
  if (!is_up_to(loss, Loss::cross_entropy_with_gradient)) {
    refuse(ErrorKind::value, "loss", loss,
           "SL_CROSS_ENTROPY to SL_CROSS_ENTROPY_WITH_GRADIENT are allowed");
  }
  return static_cast<Loss>(loss);
}

LossArrays to_loss_arrays(const sl_loss_arrays* given) {
  require(given != nullptr, "arrays");
  const sl_loss_arrays arrays =
      read_sized(given, SL_LOSS_ARRAYS_INIT, "arrays", "SL_LOSS_ARRAYS_INIT");
  return {.logits = optional_view(arrays.logits, "logits"),
          .target = optional_view(arrays.target, "target"),
          .out = optional_view(arrays.out, "out"),
          .entropy = optional_view(arrays.entropy, "entropy"),
          .state = optional_view(arrays.state, "state"),
          .grad = optional_view(arrays.grad, "grad"),
          .grad_entropy = optional_view(arrays.grad_entropy, "grad_entropy"),
          .dx = optional_view(arrays.dx, "dx")};
}

LossOptions to_loss_options(const sl_loss_options* given) {
  const sl_loss_options options =
      read_sized(given, SL_LOSS_OPTIONS_INIT, "options", "SL_LOSS_OPTIONS_INIT");
  return {.scores = to_options(options.scores),
          .ignore_index = options.ignore_index,
          .weight = optional_view(options.weight, "weight"),
          .reduction = to_reduction(options.reduction),
          .label_smoothing = options.label_smoothing,
          .z_loss = options.z_loss,
          .entropy = options.entropy != 0,
          .shard = options.shard == nullptr ? std::nullopt : std::optional(to_shard(options.shard)),
          .row_mask = optional_view(options.row_mask, "row_mask")};
}

sl_status forward(sl_loss loss, const sl_view* logits, const sl_view* target, const sl_view* out,
                  const sl_view* state, const sl_loss_options* options, const sl_context* context) {
  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  arrays.logits = logits;
  arrays.target = target;
  arrays.out = out;
  arrays.state = state;
  return sl_run_loss(loss, &arrays, options, context);
}

sl_status backward(sl_loss loss, const sl_view* grad, const sl_view* logits, const sl_view* target,
                   const sl_view* state, const sl_view* dx, const sl_loss_options* options,
                   const sl_context* context) {
  const sl_loss_arrays arrays = {.size = sizeof arrays,
                                 .logits = logits,
                                 .target = target,
                                 .out = {},
                                 .entropy = {},
                                 .state = state,
                                 .grad = grad,
                                 .grad_entropy = {},
                                 .dx = dx};
  return sl_run_loss(loss, &arrays, options, context);
}

}  // namespace
}  // namespace softlight::c_abi

namespace c_abi = softlight::c_abi;

sl_status sl_cross_entropy(const sl_view* logits, const sl_view* target, const sl_view* out,
                           const sl_view* state, const sl_loss_options* options,
                           const sl_context* context) {
  return c_abi::forward(SL_CROSS_ENTROPY, logits, target, out, state, options, context);
}

sl_status sl_cross_entropy_backward(const sl_view* grad, const sl_view* logits,
                                    const sl_view* target, const sl_view* state, const sl_view* dx,
                                    const sl_loss_options* options, const sl_context* context) {
  return c_abi::backward(SL_CROSS_ENTROPY_BACKWARD, grad, logits, target, state, dx, options,
                         context);
}

sl_status sl_cross_entropy_with_gradient(const sl_view* grad, const sl_view* logits,
                                         const sl_view* target, const sl_view* out,
                                         const sl_view* dx, const sl_loss_options* options,
                                         const sl_context* context) {
  sl_loss_arrays arrays = SL_LOSS_ARRAYS_INIT;
  arrays.logits = logits;
  arrays.target = target;
  arrays.out = out;
  arrays.grad = grad;
  arrays.dx = dx;
  sl_loss_options per_row = SL_LOSS_OPTIONS_INIT;
  per_row.reduction = SL_REDUCTION_NONE;
  return sl_run_loss(SL_CROSS_ENTROPY_WITH_GRADIENT, &arrays,
                     options == nullptr ? &per_row : options, context);
}

sl_status sl_log_probs(const sl_view* logits, const sl_view* index, const sl_view* out,
                       const sl_view* state, const sl_loss_options* options,
                       const sl_context* context) {
  return c_abi::forward(SL_LOG_PROBS, logits, index, out, state, options, context);
}

sl_status sl_log_probs_backward(const sl_view* grad, const sl_view* logits, const sl_view* index,
                                const sl_view* state, const sl_view* dx,
                                const sl_loss_options* options, const sl_context* context) {
  return c_abi::backward(SL_LOG_PROBS_BACKWARD, grad, logits, index, state, dx, options, context);
}

sl_status sl_run_loss(sl_loss loss, const sl_loss_arrays* arrays, const sl_loss_options* options,
                      const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::run_loss(c_abi::to_loss(loss), c_abi::to_loss_arrays(arrays),
                        c_abi::to_loss_options(options), c_abi::to_context(context));
  });
}

sl_status sl_loss_workspace_size(sl_loss loss, const sl_loss_arrays* arrays,
                                 const sl_loss_options* options, const sl_context* context,
                                 size_t* size) {
  return c_abi::guarded([&] {
    c_abi::require(size != nullptr, "size");
    *size =
        softlight::loss_workspace_size(c_abi::to_loss(loss), c_abi::to_loss_arrays(arrays),
                                       c_abi::to_loss_options(options), c_abi::to_context(context));
  });
}

sl_status sl_loss_state_size(sl_loss loss, const sl_loss_arrays* arrays,
                             const sl_loss_options* options, int64_t* count) {
  return c_abi::guarded([&] {
    c_abi::require(count != nullptr, "count");
    *count = softlight::loss_state_size(c_abi::to_loss(loss), c_abi::to_loss_arrays(arrays),
                                        c_abi::to_loss_options(options));
  });
}
