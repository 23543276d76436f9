// KL and Jensen-Shannon divergences between the softmax Q of `logits` (the student) and the softmax
// P of `target_logits` (the teacher).
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "softlight/softlight.hpp"

namespace softlight {

enum class Divergence : std::uint8_t { kl, js };

/// The scale and softcap of the teacher's logits.
struct TargetScores {
  double scale = 1.0;
  std::optional<double> softcap = std::nullopt;
};

/// A backward call takes the same options and inputs as its forward call.
struct DivergenceOptions {
  /// `dim` is the one class axis. `scale`, `softcap`, `bias`, the temperature, `mask` and `lengths`
  /// act on both arrays. All other options are refused.
  Options scores = {};
  /// Replaces the scale and softcap of `scores` for the teacher.
  std::optional<TargetScores> target = std::nullopt;
  /// KL: KL(Q, P) in place of KL(P, Q).
  bool reverse = false;
  /// JS: the teacher's share of the mixture, from 0 to 1. 0 means KL(P, Q), and 1 means KL(Q, P).
  double beta = 0.5;
  Reduction reduction = Reduction::mean;
  /// Boolean, one per row. A row marked false gives 0 and has no gradient.
  std::optional<ConstView> row_mask = std::nullopt;
};

/// A forward call takes `out`. A backward call takes `grad`, and `dx`, `target_dx` or both. Given
/// `out` as well, a backward call does both passes in one read and one write; it then accepts
/// neither `state` nor a mean.
struct DivergenceArrays {
  /// The two have the same shape. Each may have any float type and strides.
  std::optional<ConstView> logits = std::nullopt;
  std::optional<ConstView> target_logits = std::nullopt;
  /// Of any float type: 0-d, or per-row with no reduction.
  std::optional<View> out = std::nullopt;
  /// What a forward call leaves for the backward call: f64, row-major, of shape
  /// (divergence_state_size). The backward call of a mean requires it. Other backward calls are
  /// only slower without it.
  std::optional<View> state = std::nullopt;
  /// The gradient with respect to `out`. Without a mean, it may be 0-d or have a value for each
  /// row.
  std::optional<ConstView> grad = std::nullopt;
  /// The gradients of `logits` and `target_logits`. Each may overwrite its input, if it has the
  /// same type and strides.
  std::optional<View> dx = std::nullopt;
  std::optional<View> target_dx = std::nullopt;
};

/// Runs a divergence forward, backward or both. The named functions below are shorthand for it.
SOFTLIGHT_API void run_divergence(Divergence divergence, const DivergenceArrays& arrays,
                                  const DivergenceOptions& options = {},
                                  const Context& context = {});

/// The bytes of workspace that `run_divergence` needs for the same arguments.
SOFTLIGHT_API std::size_t divergence_workspace_size(Divergence divergence,
                                                    const DivergenceArrays& arrays,
                                                    const DivergenceOptions& options = {},
                                                    const Context& context = {});

/// The number of elements in `state`, for logits of this shape.
SOFTLIGHT_API std::int64_t divergence_state_size(const Dims& shape,
                                                 const DivergenceOptions& options = {});

inline void kl_divergence(const ConstView& logits, const ConstView& target_logits, const View& out,
                          const std::optional<View>& state = std::nullopt,
                          const DivergenceOptions& options = {}, const Context& context = {}) {
  run_divergence(Divergence::kl, {logits, target_logits, out, state}, options, context);
}

inline void js_divergence(const ConstView& logits, const ConstView& target_logits, const View& out,
                          const std::optional<View>& state = std::nullopt,
                          const DivergenceOptions& options = {}, const Context& context = {}) {
  run_divergence(Divergence::js, {logits, target_logits, out, state}, options, context);
}

inline void kl_divergence_backward(const ConstView& grad, const ConstView& logits,
                                   const ConstView& target_logits, const std::optional<View>& state,
                                   const View& dx, const DivergenceOptions& options = {},
                                   const Context& context = {}) {
  run_divergence(Divergence::kl, {logits, target_logits, {}, state, grad, dx}, options, context);
}

inline void js_divergence_backward(const ConstView& grad, const ConstView& logits,
                                   const ConstView& target_logits, const std::optional<View>& state,
                                   const View& dx, const DivergenceOptions& options = {},
                                   const Context& context = {}) {
  run_divergence(Divergence::js, {logits, target_logits, {}, state, grad, dx}, options, context);
}

}  // namespace softlight
