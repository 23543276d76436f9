// The tuples of softlight/_sparse/arguments.py, as the C++ API takes them.
#pragma once

#include "framework.hpp"
#include "request.hpp"
#include "softlight/sparse.hpp"

namespace softlight::python {

struct SparseCall {
  explicit SparseCall(nb::handle call);

  [[nodiscard]] Operation forward() const;
  [[nodiscard]] Operation backward() const;

  bool log;
  SparseOptions options;
};

/// The (dim, log, scale, temperature) of a dense call's request. Refuses its other options.
nb::tuple sparse_call_of(Request& request);

/// Valid while the caller holds `entries`, whose arrays must be on the device of `source`.
Pattern to_pattern(const Framework& framework, const Array& source, nb::handle entries);

/// Whether two patterns are views of the same memory, so that no entry need be looked up.
bool same_arrays(const Pattern& first, const Pattern& second);

}  // namespace softlight::python
