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

/// What a row keeps. The steps come in this order, after the temperature, and each keeps the first
/// element at least. A score of -inf is never kept.
struct Cut {
  /// The first k. Off at 0 or less.
  std::int64_t top_k = 0;
  /// An element if the mass before it is under this share of what `top_k` kept. Off at 1 or more.
  double top_p = 1.0;
  /// An element if its probability is at least this times the largest.
  double min_p = 0.0;
  /// Per row, in place of those: i32 or i64, and two of any float type.
  std::optional<ConstView> row_top_k = std::nullopt;
  std::optional<ConstView> row_top_p = std::nullopt;
  std::optional<ConstView> row_min_p = std::nullopt;
};

enum class LogProb : std::uint8_t {
  processed,  // under truncated_softmax
  raw,        // under the softmax of the bare logits
};

/// A backward call takes the same options and logits as its forward call.
struct SelectionOptions {
  /// `dim` is the one class axis. Beside it, only `scale`, `softcap`, `bias`, the temperature,
  /// `mask` and `lengths` are allowed. A temperature of 0 keeps the first element alone;
  /// topk_softmax takes none. `mask` may also be i32, with class j in bit j % 32 of word j / 32
  /// along `dim`.
  Options scores = {};
  /// For all but topk_softmax.
  Cut cut = {};
  /// For all but sample: give logarithms.
  bool log = false;
  /// topk_softmax: the softmax is over the k, and not over the whole row.
  bool renormalize = false;
  /// sample: one (seed, offset), or an i64 array of shape (2), or of (rows..., 2) for each row's
  /// own.
  Seed seed = {};
  /// sample: what `out` gets.
  LogProb log_prob = LogProb::processed;
};

/// A per-row array has the shape of the logits with `dim` removed or of size 1.
struct SelectionArrays {
  std::optional<ConstView> logits = std::nullopt;
  /// i32 or i64. sample: per-row, and -1 for a row that has nothing to draw. topk_softmax: shaped
  /// like the logits, but with k along `dim`; its backward call reads them.
  std::optional<View> indices = std::nullopt;
  /// Of any float type. truncated_softmax: shaped like the logits, and may be them. topk_softmax:
  /// shaped like `indices`. sample: optional, for the log-probability of each row's class.
  std::optional<View> out = std::nullopt;
  /// topk_softmax: optional, for the logsumexp of each whole row.
  std::optional<View> lse = std::nullopt;
  /// What a forward call leaves for the backward call: f64, row-major, of shape
  /// (selection_state_size). A forward call can do without.
  std::optional<View> state = std::nullopt;

  /// Backward: the gradients with respect to `out` and `lse`, in the types of those. An absent one
  /// counts as 0. `grad_lse` needs a forward call that wrote `lse`.
  std::optional<ConstView> grad = std::nullopt;
  std::optional<ConstView> grad_lse = std::nullopt;
  /// Shaped like the logits. It may be the logits themselves, with the same type and strides.
  std::optional<View> dx = std::nullopt;
};

/// Runs any of them. The named functions below are shorthand for it.
SOFTLIGHT_API void run_selection(Selection selection, const SelectionArrays& arrays,
                                 const SelectionOptions& options = {}, const Context& context = {});

/// For logits of this shape.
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
