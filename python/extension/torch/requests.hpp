// What PyTorch's operators need from a request besides running it.
#pragma once

#include "request.hpp"

namespace softlight::python {

/// The request as plain values: `(scale, softcap, temperature, sink, causal, window, diagonal)` and
/// `(philox, dropout, operation, dim, empty, batch_invariant)`.
nb::tuple numbers_of(const Request& request);

/// Refuses what a call on arrays of these shapes would. `operand_shapes` has a shape or None for
/// each of two biases, temperature, sink, mask and lengths.
void check_shapes(const Request& request, nb::handle shape, nb::handle operand_shapes);

}  // namespace softlight::python
