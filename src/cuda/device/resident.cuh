// The resident and columns schedules: each row stays on the chip, in part of a warp, a block or a
// cluster, from its one read to its one write. The two differ only in which way a pack points.
#pragma once

#include "cuda/device/row_body.cuh"

namespace softlight::cuda {

template <Plan plan>
SOFTLIGHT_INLINE void run_resident(const ArgumentsOf<plan>& arguments) {
  constexpr unsigned cluster = plan.cluster;
  constexpr int block_rows = plan.block_rows();
  Team<plan> team;

  const auto block = static_cast<unsigned long long>(arguments.first_block) + ptx::block_index();
  const unsigned rank = ptx::block_index() % cluster;
  const auto row = static_cast<Index>(block / cluster * block_rows + team.row());
  const GlobalAccess<plan> access(arguments, row);
  const auto piece = static_cast<int>(arguments.piece);
  FragmentBounds bounds = RowBody<plan>(access, arguments.width).bounds(rank * piece, piece);
  if constexpr (plan.by_lines) {  // Members beyond the last whole line of a step stay idle.
    constexpr int step = plan.step();
    constexpr int vector = plan.vector;
    const int covered = arguments.lines * static_cast<int>(arguments.axes[0].size);
    const int packs = (bounds.left + covered - 1) / covered;
    bounds.left = team.member() * vector < covered ? packs * step : 0;
  }

  const int turns = turn_count<plan>(arguments);
  SideSums<plan> sums;
  SOFTLIGHT_UNROLL_BY(1)
  for (int turn = 0; turn < turns; ++turn) {
    if (turn > 0) team.start_again();
    const Rows<plan> rows(arguments, row, turn);
    run_held(team, rows, rows, bounds, rank == 0, sums);
  }
  if constexpr (plan.turning) store_side_sums(sums, access, bounds);
  if (rank == 0) store_group_terms<plan>(arguments, block / cluster, sums.losses);
}

}  // namespace softlight::cuda
