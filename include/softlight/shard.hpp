// Rows that are spread over several devices or processes. A call then has two steps. The partial
// step reduces this shard to a few numbers a row; the caller gathers those of all shards, with
// NCCL, MPI or anything else; and the finishing step merges them in the order given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "softlight/softlight.hpp"

namespace softlight {

/// A shard may be empty. Arrays with a value for each element are sharded like x, while `lengths`,
/// `causal`, `window`, targets and class weights refer to the whole row.
struct Shard {
  /// x holds part of each row, from position `start` on. The whole row has `total` positions. `dim`
  /// must be one axis.
  std::int64_t start = 0;
  std::int64_t total = 0;
  /// Set this to run the partial step, which writes nothing else: f64, row-major, of shape
  /// (partial_size).
  std::optional<View> partial = std::nullopt;
  /// Set this to run the finishing step: f64, row-major, of shape (shards, partial_size).
  std::optional<ConstView> partials = std::nullopt;
};

/// The number of elements in a partial result. It is the same for every shard of a call.
SOFTLIGHT_API std::int64_t partial_size(Operation operation, const Arrays& arrays,
                                        const Options& options = {});

/// Runs one step of any operation, forward or backward, with any option but dropout. Both steps
/// take the same arguments. Per-row results, and the gradients of sink and temperature, are those
/// of the whole row on every shard.
SOFTLIGHT_API void run_sharded(Operation operation, const Arrays& arrays, const Options& options,
                               const Shard& shard, const Context& context = {});

/// The bytes of workspace that `run_sharded` needs for the same arguments.
SOFTLIGHT_API std::size_t sharded_workspace_size(Operation operation, const Arrays& arrays,
                                                 const Options& options, const Shard& shard,
                                                 const Context& context = {});

}  // namespace softlight
