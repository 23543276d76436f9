// Warns of shapes that are legal, but probably not what the caller meant.
#pragma once

#include <string>
#include <vector>

#include "core/family.hpp"

namespace softlight {

/// Returns a warning for each such shape. `biases` holds the shapes in a list of biases. Shapes
/// that the call will refuse get no warning.
std::vector<std::string> ambiguities(const FamilyCall& call, const std::vector<Dims>& biases = {});

}  // namespace softlight
