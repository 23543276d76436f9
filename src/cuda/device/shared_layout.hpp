// Where things lie in a block's shared memory, in bytes.
#pragma once

#include "cuda/device/plan.hpp"

namespace softlight::cuda {

struct SharedLayout {
  /// Staged: each operand's run. Otherwise: each input's parked packs.
  int buffer[ops::main_operand_count] = {};
  int warp_states = 0;  // a state for each warp and row; a loop alternates between two tables
  int row_states = 0;   // a state for each row
  int inbox = 0;        // a state for each block of the cluster and row
  int mailbox = 0;      // the barrier that counts the inbox's bytes
  int warp_table_bytes = 0;
  int total = 0;

  constexpr explicit SharedLayout(const Plan& plan) {
    for (int operand = 0; operand < ops::main_operand_count; ++operand) {
      buffer[operand] = take(buffer_bytes(plan, static_cast<ops::Operand>(operand)));
    }
    if (plan.overwrites) buffer[ops::out] = buffer[ops::source];
    if (plan.team_warps() == 1) return;
    const int team_bytes = plan.team_rows() * plan.wire_bytes();
    warp_table_bytes = plan.threads / warp_size * team_bytes;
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

 private:
  static constexpr int buffer_bytes(const Plan& plan, ops::Operand operand) {
    const int size = size_of(plan.type[operand]);
    if (size == 0 || (plan.overwrites && operand == ops::out)) return 0;
    if (plan.schedule != Schedule::staged) {
      return operand == ops::out ? 0 : plan.parked * plan.threads * parking_pitch(plan);
    }
    // One more pack lets the run keep its offset from a pack boundary.
    return plan.block_rows() * plan.tile() * size + pack_bytes;
  }

  constexpr int take(int bytes) {
    const int start = total;
    total += (bytes + pack_bytes - 1) / pack_bytes * pack_bytes;
    return start;
  }
};

}  // namespace softlight::cuda
