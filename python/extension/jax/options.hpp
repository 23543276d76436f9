// Options on their way through XLA: as attributes on one side, and from a Call on the other.
#pragma once

#include <nanobind/nanobind.h>

#include "jax/call.hpp"

namespace softlight::python::jax {

/// All of `options` but its arrays and its seed.
nanobind::dict to_attributes(const Options& options);

/// From those attributes, and from the arrays that are named as the fields of Options are, but for
/// bias, second_bias, grad_bias, grad_second_bias, temperature and sink. `x` is the call's main
/// array. If it has a batch's axes, the options are made to fit that; a seed cannot be.
Options read_options(const Call& call, const View& x);

}  // namespace softlight::python::jax
