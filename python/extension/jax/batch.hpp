// A call of any family on XLA's buffers, under any number of vmaps.
#pragma once

#include <vector>

#include "core/family.hpp"

namespace softlight::python::jax {

/// A row-major array. Each enclosing vmap has put an axis in front, of size 1 if it is not mapped.
struct Buffer {
  int slot;
  void* data;
  DType dtype;
  std::vector<std::int64_t> shape;
};

/// Runs `call`, which has no arrays yet: once if the examples can be folded into its rows, and
/// otherwise once for each example. `batch` has the size of each enclosing vmap, outermost first.
void run_batch(FamilyCall call, std::span<const Buffer> buffers,
               std::span<const std::int64_t> batch, const Context& context);

}  // namespace softlight::python::jax
