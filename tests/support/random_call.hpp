// Seeded calls with random shapes, layouts, types and options.
#pragma once

#include <cstdint>

#include "support/call.hpp"
#include "support/random.hpp"

namespace softlight::test {

/// With no option that needs an array of its own, caps, excludes or drops.
DenseCall random_call(std::uint64_t seed, std::int64_t most_elements);

/// With a mix of those options too, and of their gradients.
DenseCall random_call_with_options(std::uint64_t seed, std::int64_t most_elements);

}  // namespace softlight::test
