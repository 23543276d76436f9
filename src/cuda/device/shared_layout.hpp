// Where things lie in a block's shared memory, in bytes.
#pragma once

#include "cuda/device/plan.hpp"

namespace softlight::cuda {

struct SharedLayout {
  /// Staged: each operand's runs. Otherwise: each main input's parked packs.
  int buffer[ops::element_operand_count] = {};
  int warp_states = 0;  // a state for each warp and row; a loop alternates between two tables
  int row_states = 0;   // a state for each row
  int inbox = 0;        // a state for each block of the cluster and row
  int mailbox = 0;      // the barrier that counts the inbox's bytes
  int warp_terms = 0;   // a loss's terms for each warp, padded to four numbers
  int pick_sums = 0;    // what picks add to each element of each thread
  int warp_table_bytes = 0;
  int total = 0;

  constexpr explicit SharedLayout(const Plan& plan) {
    for (int operand = 0; operand < ops::element_operand_count; ++operand) {
      buffer[operand] = take(buffer_bytes(plan, static_cast<ops::Operand>(operand)));
    }
    if (plan.overwrites) buffer[ops::out] = buffer[ops::source];
    if (plan.sums_losses()) warp_terms = take(plan.threads / warp_size * 4 * size_of(plan.real));
    if (plan.reads_pick_factors())
      pick_sums = take(plan.threads * plan.packs * plan.vector * size_of(plan.real));
    if (plan.team_warps() == 1) return;
    const int team_bytes = plan.team_rows() * plan.wire_bytes();
    warp_table_bytes = plan.threads / plan.squad_threads() * team_bytes;
    warp_states = take(warp_table_bytes * (plan.split || plan.turning ? 2 : 1));
    row_states = take(team_bytes);
    if (plan.cluster == 1) return;
    inbox = take(plan.cluster * team_bytes);
    mailbox = take(8);
  }

  /// From one thread's parked pack to the next thread's, alike for all inputs.
  static constexpr int parking_pitch(const Plan& plan) {
    const int source = size_of(plan.type[ops::source]);
    const int grad = size_of(plan.type[ops::grad]);
    return plan.vector * (source > grad ? source : grad);
  }

  /// The bytes of a staged element. Dropout's draws have 16 bits.
  static constexpr int staged_size(const Plan& plan, int operand) {
    return plan.type[operand] == Type::counter ? 2 : size_of(plan.type[operand]);
  }

  static constexpr int loose_elements(const Plan& plan) {
    return plan.block_rows() * plan.tile() * 3 / 2;
  }

  /// The packs that one run may touch. A run keeps its offset from a pack boundary, which costs
  /// one.
  static constexpr int run_packs(const Plan& plan, int operand) {
    const int rows = plan.staging[operand] == Staging::rows ? 1 : plan.block_rows();
    const int positions = plan.staging[operand] == Staging::positions ? 1 : plan.tile();
    const bool is_loose = plan.staging[operand] == Staging::loose_slabs;
    return ((is_loose ? loose_elements(plan) : rows * positions) * staged_size(plan, operand) - 1) /
               pack_bytes +
           2;
  }

  /// From one row's run to the next. An odd number of packs spreads the rows over the banks.
  static constexpr int row_pitch(const Plan& plan, int operand) {
    return (run_packs(plan, operand) | 1) * pack_bytes;
  }

 private:
  static constexpr int buffer_bytes(const Plan& plan, ops::Operand operand) {
    if (!plan.has(operand) || (plan.overwrites && operand == ops::out)) return 0;
    if (plan.schedule != Schedule::staged) {
      return operand >= ops::out ? 0 : plan.parked * plan.threads * parking_pitch(plan);
    }
    switch (plan.staging[operand]) {
      case Staging::none:
        return 0;
      case Staging::rows:
        return plan.block_rows() * row_pitch(plan, operand);
      case Staging::positions:  // each run may start up to a pack later than the last
        return plan.tile() * (run_packs(plan, operand) + 1) * pack_bytes;
      default:
        return run_packs(plan, operand) * pack_bytes;
    }
  }

  constexpr int take(int bytes) {
    const int start = total;
    total += (bytes + pack_bytes - 1) / pack_bytes * pack_bytes;
    return start;
  }
};

}  // namespace softlight::cuda
