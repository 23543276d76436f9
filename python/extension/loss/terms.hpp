// The options that a loss has beside those of its scores.
#pragma once

#include "parse.hpp"
#include "softlight/loss.hpp"

namespace softlight::python {

struct LossTerms {
  /// `terms` is a Terms of softlight/_loss/terms.py.
  explicit LossTerms(nb::handle terms);

  Loss forward = Loss::log_probs;
  Loss backward = Loss::log_probs_backward;
  /// Without the arrays and the scores.
  LossOptions options;
};

/// The numbers in the state of one row, beside one for each class that its target names. Tracers
/// need to know before there are any arrays.
std::int64_t row_state_size(nb::handle terms, bool soft, bool has_row_temperature);

/// Refuses what a call would, for tracers. `shapes` are those of the logits, the target and the
/// weight, with None for what is absent.
void check_loss_shapes(nb::handle terms, bool soft, nb::handle shapes);

}  // namespace softlight::python
