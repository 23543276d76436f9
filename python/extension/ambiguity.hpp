// Shapes that are legal, but that a caller may well have meant in another way.
#pragma once

#include <nanobind/nanobind.h>

namespace softlight::python {

/// The text of a warning for each such shape in a call on an array of `shape`. `option_shapes` are
/// those of temperature, sink, lengths and a loss's mask, or None; `bias_shapes` are those of the
/// arrays in a list of biases. Shapes that the call will refuse give nothing.
nanobind::list ambiguities(nanobind::handle shape, nanobind::handle dim,
                           nanobind::handle option_shapes, nanobind::handle bias_shapes);

}  // namespace softlight::python
