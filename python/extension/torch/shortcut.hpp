// The quick way from a public dense call to its front end. A small call is bound by host time.
#pragma once

#include "torch/eager.hpp"
#include "torch/keywords.hpp"

namespace softlight::python {

/// From now on, shortcuts take tensors too.
void open_shortcuts_to(const TorchEager& eager);

/// `front_ends` maps the types of array that have been seen to their modules. These return a
/// function of `(x, dim, options)` and one of `(grad, y, dim, options)`, which return None for a
/// call that must go the long way.
nb::object forward_shortcut(const Keywords& keywords, const nb::dict& front_ends);
nb::object backward_shortcut(const Keywords& keywords, const nb::dict& front_ends);

}  // namespace softlight::python
