// Shapes that are legal, but that a caller may well have meant in another way.
#pragma once

#include <string>
#include <vector>

#include "core/family.hpp"

namespace softlight {

/// The text of a warning for each such shape. `biases` are those of the arrays in a list of biases.
/// Shapes that the call will refuse give nothing.
std::vector<std::string> ambiguities(const FamilyCall& call, const std::vector<Dims>& biases = {});

}  // namespace softlight
