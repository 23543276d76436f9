// Refuses outputs that share memory. The test is exact, so interleaved views (two halves of each
// row, say) are allowed. A layout too complex to decide quickly is refused too.
#pragma once

#include "core/checks.hpp"

namespace softlight {

/// No two elements of `output` may lie at one address.
void check_no_self_overlap(const CheckedView& output);

/// With `may_be_same`, `output` may be `other` itself: the same pointer, type and strides.
void check_no_overlap(const CheckedView& output, const CheckedView& other, bool may_be_same);

}  // namespace softlight
