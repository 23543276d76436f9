// A whole loss, for any array library.
#pragma once

#include "framework.hpp"
#include "request.hpp"

namespace softlight::python {

/// Returns (out, entropy, lse, state), all row-major. Here and below, an absent array is None,
/// `inputs` is (logits, target, weight), and `shard` is None or as in shards.hpp.
nb::tuple loss_forward(const Framework& framework, const Request& request, nb::handle terms,
                       nb::handle inputs, nb::handle operands, nb::handle shard);

/// Writes `dx`, and the gradients among `operands`. `grads` are those of out, entropy and lse.
void loss_backward(const Framework& framework, const Request& request, nb::handle terms,
                   nb::handle inputs, nb::handle operands, nb::handle shard, nb::handle state,
                   nb::handle grads, nb::handle dx);

}  // namespace softlight::python
