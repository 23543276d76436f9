// Kernels that stand in for ATen's dense softmax operators, below PyTorch's own autograd. They run
// without Python, and hand what they do not serve to the original kernel.
#pragma once

#include <nanobind/nanobind.h>

namespace softlight::python {

/// Registers the kernels for the dispatch key "CPU" or "CUDA", until the returned object is
/// dropped. Returns None if this PyTorch lacks what they need.
nanobind::object override_dense(const char* key);

/// For each operator's name, how many calls softlight and PyTorch have run so far.
nanobind::dict dense_counts();

/// The switch's other kernels, spared a Python frame: `kernel(*given)`, which adds 1 to `count[0]`;
/// or, if that returns None or raises, `otherwise(keys, given, the exception or None)`.
nanobind::object serve_or(nanobind::handle kernel, nanobind::handle count,
                          nanobind::handle otherwise, nanobind::handle keys,
                          const nanobind::args& given);

}  // namespace softlight::python
