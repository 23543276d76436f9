// A loss and its backward call, described apart from any memory or back end.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "softlight/loss.hpp"
#include "support/call.hpp"

namespace softlight::test {

enum class Targets : std::uint8_t { classes, probabilities, none };

struct LossCase {
  /// The logits with their score options, and among the `extras`, the summed gradients. With
  /// `in_place`, dx is the logits.
  DenseCall scores = {};
  /// One of the forward calls.
  Loss loss = Loss::cross_entropy;
  Targets targets = Targets::classes;
  /// Without views, `scores`, `entropy` or `shard`.
  LossOptions options = {.reduction = Reduction::none};
  /// `weight`, `row_mask`, `lse`, `entropy` and the gradients of those two are there if they are
  /// named here. `target`, `out`, `grad` and `dx` are there anyway.
  std::map<Role, Operand> operands = {};
  bool without_grad = false;
  /// The forward call leaves no state, and there is no backward call.
  bool forward_only = false;
  /// One call of cross_entropy_with_gradient stands for both.
  bool one_pass = false;
  /// Puts NaN and infinities in the logits of the ignored rows and in their gradient, and zeros in
  /// their other gradients. A masked row gets NaN in all that it has to itself, and bad classes.
  bool spoils_ignored = false;
  /// The widths of the shards; none for a call on whole rows.
  Shape shards = {};

  [[nodiscard]] bool has(Role role) const { return operands.contains(role); }
  [[nodiscard]] bool is_reduced() const {
    return loss == Loss::cross_entropy && options.reduction != Reduction::none;
  }
  /// `scores` as a log_softmax.
  [[nodiscard]] DenseCall log_softmax() const;
};

std::string text_of(const LossCase& call);

/// The class axis, counted from the first.
int axis_of(const DenseCall& call);

/// The shape of one of the `operands`, named or not.
Shape shape_of(const LossCase& call, Role role);

/// f64 if the logits, a score option, the class weights or soft targets are, else f32.
DType arithmetic_of(const LossCase& call);

/// Those that only the backward call has.
bool is_backward_only(Role role);
bool is_forward_only(Role role);

/// The arrays of both calls, but for the state: inputs filled, outputs poisoned.
HostArrays make_arrays(const LossCase& call);

/// For each row, the places of its classes in `target`, and of their results in `out`.
std::vector<Shape> class_places(const LossCase& call);

/// Whether `row_mask` leaves each row out.
std::vector<bool> masked_rows(const LossCase& call, const HostArrays& arrays);

/// Whether each row is masked, or has classes, all of which are ignored.
std::vector<bool> ignored_rows(const LossCase& call, const HostArrays& arrays);

}  // namespace softlight::test
