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
  const FragmentBounds bounds = RowBody<plan>(access, arguments.width).bounds(rank * piece, piece);

  const int turns = turn_count<plan>(arguments);
  SideSums<plan> sums;
  SOFTLIGHT_UNROLL_BY(1)
  for (int turn = 0; turn < turns; ++turn) {
    const Rows<plan> rows(arguments, row, turn);
    run_held(team, rows, rows, bounds, rank == 0, sums);
  }
  if constexpr (plan.turning) store_side_sums(sums, access, bounds);
  if (rank == 0) store_group_terms<plan>(arguments, block / cluster, sums.losses);
}

}  // namespace softlight::cuda
