// Sampling, truncated softmax and top-k softmax. Elements are *ranked* by falling score, and equal
// scores by rising index. No call needs a workspace.
#pragma once

#include <cstdint>
#include <optional>

#include "softlight/softlight.hpp"

namespace softlight {

enum class Selection : std::uint8_t {
  sample,
  truncated_softmax,
  topk_softmax,
  truncated_softmax_backward,
  topk_softmax_backward,
};

inline constexpr std::int64_t max_topk = 1024;

/// Which elements a row keeps. The three steps apply in this order, after the temperature. Each
/// keeps at least the top-ranked element. A score of -inf is never kept.
struct Cut {
  /// Keeps the k top-ranked elements. Off at 0 or less.
  std::int64_t top_k = 0;
  /// Keeps an element if those ranked before it hold less than this share of the probability that
  /// `top_k` kept. Off at 1 or more.
  double top_p = 1.0;
  /// Keeps an element if its probability is at least this times the largest.
  double min_p = 0.0;
  /// Per-row values, in place of the three above. `row_top_k` is i32 or i64; the others are floats.
  std::optional<ConstView> row_top_k = std::nullopt;
  std::optional<ConstView> row_top_p = std::nullopt;
  std::optional<ConstView> row_min_p = std::nullopt;
};

/// The distribution under which `sample` reports the log-probability of the class that it drew.
enum class LogProb : std::uint8_t {
  processed,  // that of truncated_softmax with the same options
  raw,        // the softmax of the logits, with no options
};

/// A backward call takes the same options and logits as its forward call.
struct SelectionOptions {
  /// `dim` is the one class axis. The only other options allowed are `scale`, `softcap`, `bias`,
  /// the temperature, `mask` and `lengths`. A temperature of 0 keeps only the top-ranked element;
  /// topk_softmax refuses it. `mask` may also be i32, with class j in bit j % 32 of word j / 32
  /// along `dim`.
  Options scores = {};
  /// Not for topk_softmax.
  Cut cut = {};
  /// Give log-probabilities. Not for sample.
  bool log = false;
  /// topk_softmax: normalise over the k chosen elements instead of the whole row.
  bool renormalize = false;
  /// sample: a Philox, or an i64 array of (seed, offset). Its shape is (2), or (rows..., 2) to give
  /// each row its own seed.
  Seed seed = {};
  /// sample: which log-probability is written to `out`.
  LogProb log_prob = LogProb::processed;
};

/// A per-row array has the shape of the logits with `dim` removed or of size 1.
struct SelectionArrays {
  std::optional<ConstView> logits = std::nullopt;
  /// i32 or i64. sample: per-row, and -1 for a row that has nothing to draw. topk_softmax: shaped
  /// like the logits, but with k along `dim`; its backward call reads them.
  std::optional<View> indices = std::nullopt;
  /// Of any float type. truncated_softmax: shaped like the logits, and may overwrite them.
  /// topk_softmax: shaped like `indices`. sample: optional, for the log-probability of each row's
  /// class.
  std::optional<View> out = std::nullopt;
  /// topk_softmax: optional, for the logsumexp of each whole row.
  std::optional<View> lse = std::nullopt;
  /// What a forward call leaves for the backward call: f64, row-major, of shape
  /// (selection_state_size). Optional in a forward call.
  std::optional<View> state = std::nullopt;

  /// Backward: the gradients with respect to `out` and `lse`, each in its result's type. An absent
  /// one counts as 0. `grad_lse` needs a forward call that wrote `lse`.
  std::optional<ConstView> grad = std::nullopt;
  std::optional<ConstView> grad_lse = std::nullopt;
  /// The gradient of the logits. It may overwrite them, if it has the same type and strides.
  std::optional<View> dx = std::nullopt;
};

/// Runs any selection. The named functions below are shorthand for it.
SOFTLIGHT_API void run_selection(Selection selection, const SelectionArrays& arrays,
                                 const SelectionOptions& options = {}, const Context& context = {});

/// The number of elements in `state`, for logits of this shape.
SOFTLIGHT_API std::int64_t selection_state_size(const Dims& shape, const Axes& dim = -1);

inline void sample(const ConstView& logits, const View& indices, const SelectionOptions& options,
                   const Context& context = {}) {
  run_selection(Selection::sample, {logits, indices}, options, context);
}

inline void truncated_softmax(const ConstView& logits, const View& out,
                              const SelectionOptions& options, const Context& context = {}) {
  run_selection(Selection::truncated_softmax, {.logits = logits, .out = out}, options, context);
}

inline void topk_softmax(const ConstView& x, const View& values, const View& indices,
                         const SelectionOptions& options = {}, const Context& context = {}) {
  run_selection(Selection::topk_softmax, {x, indices, values}, options, context);
}

}  // namespace softlight
