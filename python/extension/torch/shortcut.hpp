// A way past the options for a call that gives none, or only `out`. Filling in twenty defaults and
// parsing them would take a tenth of a small call.
#pragma once

#include "torch/eager.hpp"

namespace softlight::python {

/// From now on, shortcuts take tensors too.
void open_shortcuts_to(const TorchEager& eager);

/// `requests` has one request for each `dim` from `-max_rank` on, and `front_ends` maps the types
/// of array that have been seen to their modules. These return a function of `(x, dim, options)`
/// and one of `(grad, y, dim, options)`, which return None for a call that must go the long way.
nb::object forward_shortcut(const nb::tuple& requests, const nb::dict& front_ends);
nb::object backward_shortcut(const nb::tuple& requests, const nb::dict& front_ends);

}  // namespace softlight::python
