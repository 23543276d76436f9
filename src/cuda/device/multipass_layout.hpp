// What the host and a multipass kernel agree on: who takes which positions, and shared memory.
#pragma once

#include "cuda/device/plan.hpp"

namespace softlight::cuda {

/// A *strand* is the members of a row that share a warp. Each strand takes one unbroken piece of
/// the row, and the pieces lie in the order of the threads and the blocks.
constexpr int strand_members(const Plan& plan) {
  return plan.team_warps() == 1 ? plan.members : warp_size / plan.across;
}

/// Positions from one of a thread's packs to its next.
constexpr int strand_step(const Plan& plan) { return strand_members(plan) * plan.vector; }

/// A ragged row's first pack is aligned to this many positions, so it may start before the row.
/// Long rows start on a cache line.
constexpr int head_alignment(const Plan& plan) {
  const int size = size_of(plan.type[plan.has(ops::out) ? ops::out : ops::source]);
  return !plan.ragged ? 1 : plan.team_warps() > 1 ? 128 / size : plan.vector;
}

/// The bytes of one pack of a main input, or 0 if that input is not parked.
constexpr int parked_bytes(const Plan& plan, ops::Operand operand) {
  const int bytes = plan.vector * size_of(plan.type[operand]);
  return plan.parked > 0 && plan.packed[operand] && bytes >= 4 ? bytes : 0;
}

/// Offsets into shared memory, in bytes. A family's own part starts at `total`.
struct MultipassLayout {
  static constexpr int most_value_bytes = 2 * pack_bytes;

  /// There are two of each of the first three, and exchanges alternate between them.
  int table_bytes = 0;  // a value for each strand of each row
  int inbox_bytes = 0;  // a value for each block of the cluster
  int mailboxes = 0;
  int inboxes = 0;
  int tables = 0;
  int parked = 0;
  int parked_pitch = 0;  // from one of a thread's packs to its next
  int total = 0;

  constexpr explicit MultipassLayout(const Plan& plan) {
    const bool meets = plan.team_warps() > 1 && plan.summarises();
    table_bytes = meets ? plan.team_warps() * plan.across * most_value_bytes : 0;
    inbox_bytes = plan.cluster > 1 ? plan.cluster * most_value_bytes : 0;
    inboxes = pack_bytes;
    tables = inboxes + 2 * inbox_bytes;
    parked = tables + 2 * table_bytes;
    parked_pitch = plan.threads * (parked_bytes(plan, ops::source) + parked_bytes(plan, ops::grad));
    total = parked + plan.parked * parked_pitch;
  }
};

}  // namespace softlight::cuda
