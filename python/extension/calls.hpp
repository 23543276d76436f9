// A whole call, for any array library: find the arrays, make the results, run.
#pragma once

#include "framework.hpp"
#include "request.hpp"

namespace softlight::python {

Operation backward_of(Operation forward);

/// A backward call takes one of y and x, and with dropout y must be the undropped result.
void check_saved(const Request& request, nb::handle y, nb::handle x);

/// The `p` of `dropout_mask`.
double parse_chance(nb::handle chance);

/// Returns the result; or a tuple of it and those of lse, the undropped result and the sink's
/// probability that are asked for. Here and below, an absent array is None, and `operands` are
/// those of `add_operands`.
nb::object forward(const Framework& framework, const Request& request, nb::handle x,
                   std::optional<DType> dtype, nb::handle out, nb::handle operands,
                   bool return_sink_probability = false);

/// Returns dx for the forward call that `request` names.
nb::object backward(const Framework& framework, const Request& request, nb::handle grad,
                    nb::handle y, nb::handle x, nb::handle grad_lse, std::optional<DType> dtype,
                    nb::handle out, nb::handle operands);

/// Writes to `out` the dropout mask of an array of `shape`.
void draw_mask(const Framework& framework, nb::handle shape, nb::handle chance, nb::handle seed,
               nb::handle out);

}  // namespace softlight::python
