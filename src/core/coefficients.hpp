// Checks the numeric options, and turns them into the coefficients that the kernels use.
#pragma once

#include "core/maths/unrounded.hpp"
#include "core/problem.hpp"

namespace softlight {

/// Leaves a margin, since the kernels multiply several such numbers together.
bool fits_in_f32(double number);

/// Sets `coefficients` and `extras`, and widens `real` if f32 cannot hold them.
void set_numbers(Problem& problem, Operation operation, const Options& options);

/// As `set_numbers`, but the caller must set the coefficients from the result.
ops::Unrounded<double> unrounded_scores(Problem& problem, const Options& options);

}  // namespace softlight
