// Rows that are spread over several devices or processes. A call then has two steps. The partial
// step boils this shard down to a few numbers a row; the caller gathers those of all shards, with
// NCCL, MPI or anything else; and the finishing step merges them in the order given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "softlight/softlight.hpp"

namespace softlight {

/// A shard may be empty. Arrays with a value for each element are cut like x, while `lengths`,
/// `causal`, `window`, targets and class weights speak of the whole row.
struct Shard {
  /// Along `dim`, which is one axis, x holds the positions from `start` on of a row of `total`.
  std::int64_t start = 0;
  std::int64_t total = 0;
  /// Asks for the partial step, which writes only here: f64, row-major, of shape (partial_size).
  std::optional<View> partial = std::nullopt;
  /// Asks for the finishing step: f64, row-major, of shape (shards, partial_size).
  std::optional<ConstView> partials = std::nullopt;
};

/// The numbers in a shard's partial result. It is the same for every shard of a call.
SOFTLIGHT_API std::int64_t partial_size(Operation operation, const Arrays& arrays,
                                        const Options& options = {});

/// One step of any operation, forward or backward, with any option but dropout. Both steps take the
/// same arguments. Per-row results, and the gradients of sink and temperature, are those of the
/// whole row on every shard.
SOFTLIGHT_API void run_sharded(Operation operation, const Arrays& arrays, const Options& options,
                               const Shard& shard, const Context& context = {});

SOFTLIGHT_API std::size_t sharded_workspace_size(Operation operation, const Arrays& arrays,
                                                 const Options& options, const Shard& shard,
                                                 const Context& context = {});

}  // namespace softlight
