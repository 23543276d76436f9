// Calls on one shard of their rows.
#pragma once

#include "framework.hpp"
#include "request.hpp"
#include "softlight/shard.hpp"

namespace softlight::python {

/// Here and below, `shard` is a Shard of softlight/_loss/shards.py.
Shard place_of(nb::handle shard);

/// Calls `step(shard, context)` for the partial step, gathers, and calls it for the finishing one.
void run_both_steps(const Framework& framework, const Array& source, nb::handle shard,
                    std::int64_t partial_size,
                    const std::function<void(const Shard&, const Context&)>& step);

/// A dense call, forward or backward. `arrays` is (x, y, grad, out, lse, grad_lse,
/// sink_probability), with None for what is absent; the caller makes the outputs.
void run_on_shard(const Framework& framework, const Request& request, nb::handle arrays,
                  nb::handle operands, nb::handle shard);

}  // namespace softlight::python
