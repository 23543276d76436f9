// The staged schedule. A block's tile moves between global and shared memory in whole packs, and
// the threads pick single elements from there, so neither width, alignment nor direction matters.
#pragma once

#include "cuda/device/passes.cuh"
#include "cuda/device/tile.cuh"

namespace softlight::cuda {

/// Prefetches a few `elements` of each row. The rows are taken in turn, so each would otherwise
/// wait for its own load.
template <ops::Operand operand, int elements, Plan plan>
SOFTLIGHT_INLINE void prefetch_rows([[maybe_unused]] const ArgumentsOf<plan>& arguments,
                                    [[maybe_unused]] const RowGroup<plan>& group) {
  if constexpr (plan.has(operand)) {
    constexpr int in_sector = greater(32 / (elements * size_of(plan.type[operand])), 1);
    SOFTLIGHT_UNROLL
    for (int first = 0; first < group.block_rows; first += plan.threads * in_sector) {
      const int row = first + static_cast<int>(ptx::thread_index<plan.threads>()) * in_sector;
      const GlobalAccess<plan> access(arguments, group.first + row);
      if (row < group.count && arguments.width > 0) ptx::prefetch(access.template start<operand>());
    }
  }
}

template <Plan plan>
SOFTLIGHT_INLINE void run_staged(const ArgumentsOf<plan>& arguments) {
  constexpr unsigned cluster = plan.cluster;
  constexpr int rows_at_once = plan.rows_at_once();
  Team<plan> team;

  const auto block = static_cast<unsigned long long>(arguments.first_block) + ptx::block_index();
  const RowGroup<plan> group(arguments, static_cast<Index>(block / cluster));
  const unsigned rank = ptx::block_index() % cluster;
  const auto piece = static_cast<int>(arguments.piece);
  const int begin = static_cast<int>(rank) * piece;
  const int length = greater(0, lesser(piece, static_cast<int>(arguments.width) - begin));
  const auto bounds_of = [&](int row) SOFTLIGHT_LAMBDA {
    return FragmentBounds{begin + team.member(), row < group.count ? length - team.member() : 0};
  };

  const int turns = turn_count<plan>(arguments);
  SideSums<plan> sums;
  SOFTLIGHT_UNROLL_BY(1)
  for (int turn = 0; turn < turns; ++turn) {
    if (turn > 0) team.start_again();
    const Tile<plan> tile(arguments, group, begin, length, turn);
    const Rows<plan> own(arguments, group[team.row()], turn);
    const auto run_row = [&](const Rows<plan>& rows, int row) SOFTLIGHT_LAMBDA {
      run_held(team, TileAccess<plan>{tile, rows, row}, rows, bounds_of(row), rank == 0, sums);
    };
    prefetch_rows<ops::classes, 1>(arguments, group);
    if constexpr (plan.repeats > 1) {
      prefetch_rows<ops::lengths, 1>(arguments, group);
      if constexpr (!plan.is_staged(ops::source))
        prefetch_rows<ops::source, plan.tile()>(arguments, group);
    }
    tile.load(own);
    if constexpr (plan.repeats == 1) {
      run_row(own, team.row());
    } else {
      const int end = plan.has_stretches() ? group.count : group.block_rows;
      SOFTLIGHT_UNROLL_BY(1)
      for (int first = 0; first < end; first += rows_at_once) {
        run_row(Rows<plan>(arguments, group[first + team.row()], turn), first + team.row());
      }
    }
    tile.store(own);
  }
  if (rank == 0) store_group_terms<plan>(arguments, block / cluster, sums.losses);
  if constexpr (plan.turning) {
    store_side_sums(sums, GlobalAccess<plan>(arguments, group[team.row()]), bounds_of(team.row()));
  }
}

}  // namespace softlight::cuda
