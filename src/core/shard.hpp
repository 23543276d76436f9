// The two steps of a call on one shard of each row.
#pragma once

#include "core/placer.hpp"
#include "softlight/shard.hpp"

namespace softlight {

/// A shard's partial result, or those of all shards.
struct Partials {
  void* data;
  ops::Records records;
};

/// Checks whichever of `partial` and `partials` the shard has, for `size` numbers a shard.
Partials keep_partials(Placer& placer, const Shard& shard, std::int64_t size);

/// Checks an array of f64 that must be row-major and of this shape.
void* keep_numbers(Placer& placer, const char* name, const ConstView& view, const Dims& shape,
                   bool written);

/// The numbers in the records of all rows of `shape`, with `size` in each.
std::int64_t count_numbers(const Dims& shape, const Axes& dim, std::int64_t size);

/// For a dense operation.
void place_records(Placer& placer, Problem& problem, const Shard& shard);

/// Leaves in a problem what that stage needs.
void enter_stage(Problem& problem, ops::Stage stage);

}  // namespace softlight
