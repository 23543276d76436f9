// Problems to plan and compile, over addresses that are never touched, and devices to plan for.
#pragma once

#include <array>

#include "support/accelerator.hpp"
#include "support/call.hpp"
#include "support/random.hpp"

namespace softlight::test {

inline constexpr std::array<cuda::DeviceInfo, 5> devices{{
    {75, 40, 1024, 64 << 10, 1, h100.max_grid},
    {80, 108, 2048, 163 << 10, 1, h100.max_grid},
    {89, 128, 1536, 99 << 10, 1, h100.max_grid},
    h100,
    {100, 148, 2048, 227 << 10, 16, h100.max_grid},
}};

/// For a call with summed gradients, its backward pass.
Problem imagined(const DenseCall& call);

/// Any operation, options, types, layout and size up to 2^30 elements.
DenseCall random_call(Random& random);

/// The pass over the logits of a large loss, forward, backward or both, on imagined arrays.
Problem random_loss_pass(Random& random);

}  // namespace softlight::test
