// Seeded calls with random shapes, layouts, types and options.
#pragma once

#include <cstdint>

#include "support/call.hpp"
#include "support/random.hpp"

namespace softlight::test {

/// A call without the options that cap, exclude, drop or need an array of their own.
DenseCall random_call(std::uint64_t seed, std::int64_t most_elements);

/// A call with a mix of those options too, and of their gradients.
DenseCall random_call_with_options(std::uint64_t seed, std::int64_t most_elements);

}  // namespace softlight::test
