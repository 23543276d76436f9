// Integer arithmetic that the standard library lacks.
#pragma once

#include <cstdint>

namespace softlight {

/// `number` must not be negative.
constexpr std::int64_t ceil_divide(std::int64_t number, std::int64_t divisor) {
  return (number + divisor - 1) / divisor;
}

}  // namespace softlight
