// Checks the options that are numbers, and turns them into those that the kernels use.
#pragma once

#include "core/maths/unrounded.hpp"
#include "core/problem.hpp"

namespace softlight {

/// With room to spare, since several such numbers meet in one product.
bool fits_in_f32(double number);

/// Sets `coefficients` and `extras`, and widens `real` if f32 cannot hold them.
void set_numbers(Problem& problem, Operation operation, const Options& options);

/// As `set_numbers`, but the caller must set the coefficients from the result.
ops::Unrounded<double> unrounded_scores(Problem& problem, const Options& options);

}  // namespace softlight
