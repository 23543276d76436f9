// The arrays among a call's options, once softlight/_operands.py has prepared them.
#pragma once

#include "framework.hpp"

namespace softlight::python {

/// Valid while the caller holds `array`, which must be on the device of `source`.
View operand_view(const Framework& framework, const Array& source, nb::handle array,
                  const char* name);

/// `operands` is None, or a tuple: two biases, temperature, sink, mask, lengths and seed. In a
/// backward call, the arrays for the gradients of the first four may follow, and then the sink's
/// saved probability.
void add_operands(Options& options, const Framework& framework, const Array& source,
                  nb::handle operands);

/// Refuses what a call would, for a bias that it will see only as part of a sum.
void check_bias(const Framework& framework, nb::handle like, nb::handle bias);

}  // namespace softlight::python
