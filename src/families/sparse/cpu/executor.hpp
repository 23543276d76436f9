// The kernels and threads of one call.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integers.hpp"
#include "cpu/backend.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel_for.hpp"
#include "families/sparse/cpu/kernels.hpp"

namespace softlight::sparse {

/// At most `tile_entries` neighbouring entries.
struct Span {
  std::int64_t begin;
  int count;
};

inline std::int64_t count_tiles(std::int64_t entries) { return ceil_divide(entries, tile_entries); }

inline Span span_of(std::int64_t tile, std::int64_t entries) {
  const std::int64_t begin = tile * tile_entries;
  return {begin, static_cast<int>(std::min<std::int64_t>(tile_entries, entries - begin))};
}

struct Executor {
  [[nodiscard]] int threads(std::int64_t elements, std::int64_t pieces) const {
    return cpu::count_threads(context, elements, pieces);
  }

  /// Calls `work(begin, end)` on ranges that cover the pieces, which hold this many elements.
  template <class Work>
  void parallel_for(std::int64_t elements, std::int64_t pieces, const Work& work) const {
    if (pieces > 0) cpu::parallel_for(context, threads(elements, pieces), pieces, work);
  }

  /// Calls `work(span)` for each tile.
  template <class Work>
  void for_tiles(std::int64_t entries, const Work& work) const {
    parallel_for(entries, count_tiles(entries), [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t tile = first; tile < last; ++tile) work(span_of(tile, entries));
    });
  }

  Context context;
  cpu::InstructionSet set;
  const SparseKernels& kernels;
};

}  // namespace softlight::sparse
