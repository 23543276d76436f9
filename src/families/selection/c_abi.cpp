// The entry points of selection.h.
#include "capi/arguments.hpp"
#include "capi/status.hpp"
#include "softlight/selection.h"
#include "softlight/selection.hpp"

namespace softlight::c_abi {
namespace {

Selection to_selection(sl_selection selection) {
  if (!is_up_to(selection, Selection::topk_softmax_backward)) {
    refuse(ErrorKind::value, "selection", selection,
           "SL_SAMPLE to SL_TOPK_SOFTMAX_BACKWARD are allowed");
  }
  return static_cast<Selection>(selection);
}

SelectionArrays to_selection_arrays(const sl_selection_arrays* given) {
  require(given != nullptr, "arrays");
  const sl_selection_arrays arrays =
      read_sized(given, SL_SELECTION_ARRAYS_INIT, "arrays", "SL_SELECTION_ARRAYS_INIT");
  return {.logits = optional_view(arrays.logits, "logits"),
          .indices = optional_view(arrays.indices, "indices"),
          .out = optional_view(arrays.out, "out"),
          .lse = optional_view(arrays.lse, "lse"),
          .state = optional_view(arrays.state, "state"),
          .grad = optional_view(arrays.grad, "grad"),
          .grad_lse = optional_view(arrays.grad_lse, "grad_lse"),
          .dx = optional_view(arrays.dx, "dx")};
}

SelectionOptions to_selection_options(const sl_selection_options* given) {
  const sl_selection_options options =
      read_sized(given, SL_SELECTION_OPTIONS_INIT, "options", "SL_SELECTION_OPTIONS_INIT");
  if (options.log_prob != SL_LOG_PROB_PROCESSED && options.log_prob != SL_LOG_PROB_RAW) {
    refuse(ErrorKind::value, "options->log_prob", options.log_prob,
           "SL_LOG_PROB_PROCESSED and SL_LOG_PROB_RAW are allowed");
  }
  return {.scores = to_options(options.scores),
          .cut = {options.top_k, options.top_p, options.min_p,
                  optional_view(options.row_top_k, "row_top_k"),
                  optional_view(options.row_top_p, "row_top_p"),
                  optional_view(options.row_min_p, "row_min_p")},
          .log = options.log != 0,
          .renormalize = options.renormalize != 0,
          .seed = to_seed(options.seed),
          .log_prob = static_cast<LogProb>(options.log_prob)};
}

sl_status forward(sl_selection selection, const sl_view* logits, const sl_view* indices,
                  const sl_view* out, const sl_selection_options* options,
                  const sl_context* context) {
  const sl_selection_arrays arrays{sizeof arrays, logits, indices, out, {}, {}, {}, {}, {}};
  return sl_run_selection(selection, &arrays, options, context);
}

}  // namespace
}  // namespace softlight::c_abi

namespace c_abi = softlight::c_abi;

sl_status sl_run_selection(sl_selection selection, const sl_selection_arrays* arrays,
                           const sl_selection_options* options, const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::run_selection(c_abi::to_selection(selection), c_abi::to_selection_arrays(arrays),
                             c_abi::to_selection_options(options), c_abi::to_context(context));
  });
}

sl_status sl_sample(const sl_view* logits, const sl_view* indices,
                    const sl_selection_options* options, const sl_context* context) {
  return c_abi::forward(SL_SAMPLE, logits, indices, nullptr, options, context);
}

sl_status sl_truncated_softmax(const sl_view* logits, const sl_view* out,
                               const sl_selection_options* options, const sl_context* context) {
  return c_abi::forward(SL_TRUNCATED_SOFTMAX, logits, nullptr, out, options, context);
}

sl_status sl_topk_softmax(const sl_view* x, const sl_view* values, const sl_view* indices,
                          const sl_selection_options* options, const sl_context* context) {
  return c_abi::forward(SL_TOPK_SOFTMAX, x, indices, values, options, context);
}

sl_status sl_selection_state_size(const sl_view* logits, const sl_selection_options* options,
                                  int64_t* count) {
  return c_abi::guarded([&] {
    c_abi::require(logits != nullptr, "logits");
    c_abi::require(count != nullptr, "count");
    *count = softlight::selection_state_size(c_abi::to_view(*logits, "logits").shape,
                                             c_abi::to_selection_options(options).scores.dim);
  });
}
