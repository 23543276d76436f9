// Cross-entropy and log-probabilities. The forward pass reads the logits once and writes a few
// numbers a row; the backward pass reads them once and writes their gradient once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "softlight/shard.hpp"
#include "softlight/softlight.hpp"

namespace softlight {

enum class Loss : std::uint8_t {
  cross_entropy,
  log_probs,
  cross_entropy_backward,
  log_probs_backward,
  /// Both passes in one read and one write. Takes `out` and a backward call's arrays, but no
  /// `state`. `grad` is 0-d or per-row. A mean is refused: put its factor in `grad`.
  cross_entropy_with_gradient,
};

/// A backward call takes the same options, logits and target as its forward call. The arithmetic is
/// f64 if any of these inputs is f64. Only then may `dx` or `grad_bias` be f64.
struct LossOptions {
  /// `dim` is the one class axis. The score options, `batch_invariant`, `lse`, `grad_lse` and the
  /// summed gradients mean what they do for log_softmax; `accumulate` and dropout are refused.
  /// Log-probabilities also take a temperature of 0, as softmax does; every gradient is then 0.
  /// `Empty::nan` follows PyTorch: a mean over no counted rows is NaN, a weight of 0 on a score of
  /// -inf gives NaN, and a NaN in an ignored row reaches that row's gradient.
  Options scores = {};
  std::int64_t ignore_index = -100;

  /// These four are for cross-entropy. `weight` has one value for each class, of any float type.
  std::optional<ConstView> weight = std::nullopt;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0.0;
  /// Adds z_loss * logsumexp^2 to each counted row, before the reduction.
  double z_loss = 0.0;

  /// Log-probabilities: also compute each row's entropy, or take its gradient.
  bool entropy = false;

  /// On a shard, a forward call takes two steps with the same arguments. A backward call takes one
  /// step, and needs only the shard's `start` and `total`.
  std::optional<Shard> shard = std::nullopt;

  /// Boolean, one per row. A row marked false gives 0, also for its lse and entropy, and has no
  /// gradient. Its target classes may hold any value.
  std::optional<ConstView> row_mask = std::nullopt;
};

/// A per-row array has the shape of the logits with `dim` removed or of size 1.
struct LossArrays {
  std::optional<ConstView> logits = std::nullopt;
  /// Cross-entropy: per-row classes (i32 or i64), or probabilities shaped like the logits.
  /// Log-probabilities: classes, per-row or with `dim` of any size; absent for the entropy alone.
  std::optional<ConstView> target = std::nullopt;

  /// The forward results, of any float type. For cross-entropy, `out` is 0-d, or per-row with no
  /// reduction. For log-probabilities, `out` is shaped like `target` and `entropy` is per-row.
  std::optional<View> out = std::nullopt;
  std::optional<View> entropy = std::nullopt;

  /// What a forward call leaves for the backward call, which only reads it: f64, row-major, of
  /// shape (loss_state_size). Optional in a forward call. With under 256 classes, one target a row
  /// and no shard, a smaller state is enough: shape (1) for a mean, and (0) otherwise.
  std::optional<View> state = std::nullopt;

  /// Backward: the gradients with respect to `out` and `entropy`. An absent one counts as 0.
  std::optional<ConstView> grad = std::nullopt;
  std::optional<ConstView> grad_entropy = std::nullopt;
  /// The gradient of the logits. It may overwrite them, if it has the same type and strides.
  std::optional<View> dx = std::nullopt;
};

/// Runs any loss. The named functions below are shorthand for it.
SOFTLIGHT_API void run_loss(Loss loss, const LossArrays& arrays, const LossOptions& options = {},
                            const Context& context = {});

/// The bytes of workspace that `run_loss` needs for the same arguments.
SOFTLIGHT_API std::size_t loss_workspace_size(Loss loss, const LossArrays& arrays,
                                              const LossOptions& options = {},
                                              const Context& context = {});

/// The number of elements in `state`, and in a shard's partial result. It depends only on the
/// options and on the shapes and types of `logits` and `target`.
SOFTLIGHT_API std::int64_t loss_state_size(Loss loss, const LossArrays& arrays,
                                           const LossOptions& options = {});

inline void cross_entropy(const ConstView& logits, const ConstView& target, const View& out,
                          const std::optional<View>& state = std::nullopt,
                          const LossOptions& options = {}, const Context& context = {}) {
  run_loss(Loss::cross_entropy, {.logits = logits, .target = target, .out = out, .state = state},
           options, context);
}

inline void cross_entropy_backward(const ConstView& grad, const ConstView& logits,
                                   const ConstView& target, const View& state, const View& dx,
                                   const LossOptions& options = {}, const Context& context = {}) {
  run_loss(Loss::cross_entropy_backward,
           {.logits = logits, .target = target, .state = state, .grad = grad, .dx = dx}, options,
           context);
}

inline void cross_entropy_with_gradient(const ConstView& grad, const ConstView& logits,
                                        const ConstView& target, const View& out, const View& dx,
                                        const LossOptions& options = {.reduction = Reduction::none},
                                        const Context& context = {}) {
  run_loss(Loss::cross_entropy_with_gradient,
           {.logits = logits, .target = target, .out = out, .grad = grad, .dx = dx}, options,
           context);
}

inline void log_probs(const ConstView& logits, const ConstView& index, const View& out,
                      const std::optional<View>& state = std::nullopt,
                      const LossOptions& options = {}, const Context& context = {}) {
  run_loss(Loss::log_probs, {.logits = logits, .target = index, .out = out, .state = state},
           options, context);
}

inline void log_probs_backward(const ConstView& grad, const ConstView& logits,
                               const ConstView& index, const View& state, const View& dx,
                               const LossOptions& options = {}, const Context& context = {}) {
  run_loss(Loss::log_probs_backward,
           {.logits = logits, .target = index, .state = state, .grad = grad, .dx = dx}, options,
           context);
}

}  // namespace softlight
