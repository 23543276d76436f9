// Seeded losses and shards, with random shapes, layouts, types and options.
#pragma once

#include <cstdint>

#include "loss/loss_case.hpp"

namespace softlight::test {

LossCase random_loss(std::uint64_t seed, std::int64_t most_elements);
/// A call of cross_entropy_with_gradient.
LossCase random_one_pass_loss(std::uint64_t seed, std::int64_t most_elements);

/// Any dense operation that can be sharded.
DenseCall random_shardable_call(std::uint64_t seed, std::int64_t most_elements);

/// The widths of up to four shards, some of them empty. A bias that broadcasts along the row loses
/// its gradient, of which each shard would give only its share.
Shape random_shards(DenseCall& call);

}  // namespace softlight::test
