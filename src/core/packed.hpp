// A call in the form that a compiler's graph holds: its input arrays, a text, numbers and integers.
//
// The text has a word for each thing that the call gives, by its name in the family's table:
//
//   bias         an array: the next one
//   grad_bias    for an input, that its gradient is wanted; for a result, the next array
//   causal       a flag that is set
//   scale        a number: the next one
//   dim=2        an option of integers: the next two; `dim=all` takes none
//   empty=nan    a choice
//
// Exported programs store this form, so no name may change its meaning. A table can grow.
#pragma once

#include <functional>

#include "core/family.hpp"

namespace softlight {

struct PackedCall {
  std::string_view text;
  std::span<const double> numbers;
  std::span<const std::int64_t> integers;
};

/// Sets the call's options and what it wants. `take(slot)` must set the next array.
void unpack(const PackedCall& packed, FamilyCall& call, const std::function<void(int)>& take);

}  // namespace softlight
