// Losses that between them have every formula and option, and rows on which losses go wrong.
#pragma once

#include <vector>

#include "loss/loss_case.hpp"
#include "support/targets.hpp"

namespace softlight::test {

inline constexpr std::int64_t usual_rows = 24;

/// A call on two axes, as the target's schedule needs it.
LossCase laid_out(LossCase call, const Target& target);

/// On two axes, with the target's usual width, and laid out as its schedule needs. The first
/// `family_count` have no score option with an array.
std::vector<LossCase> usual_losses(const Target& target);

/// The dense operations likewise.
std::vector<DenseCall> usual_dense_calls(const Target& target);

/// The same shapes and types, and so the same kernels, with special values, shifts and near ties.
DenseCall with_hard_rows(DenseCall call);
/// Unreduced, and with classes that suit those rows.
LossCase with_hard_rows(LossCase call);

}  // namespace softlight::test
