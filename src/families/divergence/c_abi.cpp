// The entry points of divergence.h.
#include "capi/arguments.hpp"
#include "capi/status.hpp"
#include "softlight/divergence.h"
#include "softlight/divergence.hpp"

namespace softlight::c_abi {
namespace {

Divergence to_divergence(sl_divergence divergence) {
  if (!is_up_to(divergence, Divergence::js)) {
    refuse(ErrorKind::value, "divergence", divergence, "SL_KL and SL_JS are allowed");
  }
  return static_cast<Divergence>(divergence);
}

DivergenceArrays to_divergence_arrays(const sl_divergence_arrays* given) {
  require(given != nullptr, "arrays");
  const sl_divergence_arrays arrays =
      read_sized(given, SL_DIVERGENCE_ARRAYS_INIT, "arrays", "SL_DIVERGENCE_ARRAYS_INIT");
  return {.logits = optional_view(arrays.logits, "logits"),
          .target_logits = optional_view(arrays.target_logits, "target_logits"),
          .out = optional_view(arrays.out, "out"),
          .state = optional_view(arrays.state, "state"),
          .grad = optional_view(arrays.grad, "grad"),
          .dx = optional_view(arrays.dx, "dx"),
          .target_dx = optional_view(arrays.target_dx, "target_dx")};
}

std::optional<TargetScores> to_target_scores(const sl_target_scores* given) {
  if (given == nullptr) return std::nullopt;
  return TargetScores{given->scale,
                      given->softcap == 0 ? std::nullopt : std::optional(given->softcap)};
}

DivergenceOptions to_divergence_options(const sl_divergence_options* given) {
  const sl_divergence_options options =
      read_sized(given, SL_DIVERGENCE_OPTIONS_INIT, "options", "SL_DIVERGENCE_OPTIONS_INIT");
  return {.scores = to_options(options.scores),
          .target = to_target_scores(options.target),
          .reverse = options.reverse != 0,
          .beta = options.beta,
          .reduction = to_reduction(options.reduction),
          .row_mask = optional_view(options.row_mask, "row_mask")};
}

sl_status forward(sl_divergence divergence, const sl_view* logits, const sl_view* target_logits,
                  const sl_view* out, const sl_view* state, const sl_divergence_options* options,
                  const sl_context* context) {
  const sl_divergence_arrays arrays{sizeof arrays, logits, target_logits, out, state, {}, {}, {}};
  return sl_run_divergence(divergence, &arrays, options, context);
}

}  // namespace
}  // namespace softlight::c_abi

namespace c_abi = softlight::c_abi;

sl_status sl_run_divergence(sl_divergence divergence, const sl_divergence_arrays* arrays,
                            const sl_divergence_options* options, const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::run_divergence(c_abi::to_divergence(divergence), c_abi::to_divergence_arrays(arrays),
                              c_abi::to_divergence_options(options), c_abi::to_context(context));
  });
}

sl_status sl_kl_divergence(const sl_view* logits, const sl_view* target_logits, const sl_view* out,
                           const sl_view* state, const sl_divergence_options* options,
                           const sl_context* context) {
  return c_abi::forward(SL_KL, logits, target_logits, out, state, options, context);
}

sl_status sl_js_divergence(const sl_view* logits, const sl_view* target_logits, const sl_view* out,
                           const sl_view* state, const sl_divergence_options* options,
                           const sl_context* context) {
  return c_abi::forward(SL_JS, logits, target_logits, out, state, options, context);
}

sl_status sl_divergence_workspace_size(sl_divergence divergence, const sl_divergence_arrays* arrays,
                                       const sl_divergence_options* options,
                                       const sl_context* context, size_t* size) {
  return c_abi::guarded([&] {
    c_abi::require(size != nullptr, "size");
    *size = softlight::divergence_workspace_size(
        c_abi::to_divergence(divergence), c_abi::to_divergence_arrays(arrays),
        c_abi::to_divergence_options(options), c_abi::to_context(context));
  });
}

sl_status sl_divergence_state_size(const sl_view* logits, const sl_divergence_options* options,
                                   int64_t* count) {
  return c_abi::guarded([&] {
    c_abi::require(logits != nullptr, "logits");
    c_abi::require(count != nullptr, "count");
    *count = softlight::divergence_state_size(c_abi::to_view(*logits, "logits").shape,
                                              c_abi::to_divergence_options(options));
  });
}
