// NumPy's dtype objects, which CuPy and JAX use too.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "softlight/view.hpp"

namespace softlight::python {

/// Nothing for a type that softlight lacks, or one in the other byte order.
std::optional<DType> from_numpy_dtype(nanobind::handle dtype);

}  // namespace softlight::python
