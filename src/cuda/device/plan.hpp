// Everything that is decided before a kernel is compiled. A Plan is the planner's result, the
// registry's key and the kernel's one template argument.
#pragma once

#include "core/maths/element_options.hpp"
#include "core/maths/formula.hpp"
#include "core/maths/philox.hpp"

namespace softlight::cuda {

inline constexpr int warp_size = 32;
inline constexpr int pack_bytes = 16;  // the widest access

/// A `counter` has no memory: its value is its address, which goes in steps of one.
enum class Type : unsigned char { absent, f16, bf16, f32, f64, byte, i32, i64, counter };

constexpr int size_of(Type type) {
  if (type == Type::absent) return 0;
  if (type == Type::byte || type == Type::counter) return 1;
  if (type == Type::f16 || type == Type::bf16) return 2;
  return type == Type::f32 || type == Type::i32 ? 4 : 8;
}

enum class Schedule : unsigned char {
  resident,  // neighbouring threads hold neighbouring packs of one row
  staged,    // a block moves its tile through shared memory, whatever the operands' alignment
  columns,   // neighbouring threads, and the elements of a pack, belong to neighbouring rows
};

/// How a staged operand lies in a block's tile, by its contiguous runs of memory.
enum class Staging : unsigned char {
  none,         // threads reach it in global memory
  flat,         // one run, of rows that follow one another
  slabs,        // one run, of whole (row, fastest batch axis) matrices
  loose_slabs,  // the same, with gaps in it
  rows,         // a run for each row
  positions,    // a run for each position, across the rows
};

/// A *pack* is `vector` elements that move in one access. The `members` threads of a block that
/// share a row each hold up to `packs` packs. `across` rows (packs of rows, for columns) are
/// interleaved thread by thread, and with their members they form a *team*.
struct Plan {
  // The operation.
  ops::Recipe recipe;
  Type real = Type::f32;

  // The access.
  Type type[ops::operand_count] = {};
  bool packed[ops::element_operand_count] = {};    // a pack is contiguous and aligned
  bool repeated[ops::element_operand_count] = {};  // a pack is one element over and over
  Staging staging[ops::element_operand_count] = {};
  bool narrow = false;  // 32 bits hold each index, and each stride in bytes
  bool scaled = false;  // the gain is not 1
  bool capped = false;
  bool quick_cap = false;  // its tanh may have an absolute error
  bool chained = false;    // Extras::chain is not 1
  bool sinks = false;
  ops::Dropout dropout = ops::Dropout::none;
  bool accumulate = false;
  unsigned char row_axes = 1;
  unsigned char batch_axes = 1;

  // The schedule.
  Schedule schedule = Schedule::resident;
  bool split = false;       // rows are read twice, tile by tile, instead of being held
  bool ragged = false;      // rows start or end between packs; those elements are held one by one
  bool turning = false;     // a team takes all the problem's turns, and sums `side` in registers
  bool by_lines = false;    // rows have two axes, and a step covers whole lines of the faster one
  bool overwrites = false;  // staged: `out` takes the place of `source` in shared memory
  unsigned char vector = 1;
  short packs = 1;
  short parked = 0;   // how many of the packs wait in shared memory, not in registers
  short cluster = 1;  // blocks that share a row
  short across = 1;
  short repeats = 1;  // staged: rows that a team takes in turn
  short members = 1;
  short threads = warp_size;  // in a block
  short min_blocks = 1;       // in a multiprocessor: caps the registers

  /// Split: blocks that share a row. It is read at run time, so it is no part of a kernel.
  int parts = 1;

  constexpr bool operator==(const Plan&) const = default;

  [[nodiscard]] constexpr bool has(ops::Operand operand) const {
    return type[operand] != Type::absent;
  }
  [[nodiscard]] constexpr bool has_range() const { return has(ops::lengths) || has(ops::query); }
  [[nodiscard]] constexpr bool excludes() const { return has_range() || has(ops::mask); }
  /// Whether an element needs more than the main operands. Only the main operands can be parked.
  [[nodiscard]] constexpr bool has_element_options() const {
    return ops::has_element_options(*this, capped);
  }
  [[nodiscard]] constexpr bool draws() const { return dropout == ops::Dropout::drawn; }
  [[nodiscard]] constexpr bool is_staged(int operand) const {
    return staging[operand] != Staging::none;
  }
  [[nodiscard]] constexpr bool stages_draws() const { return draws() && is_staged(ops::keep); }
  [[nodiscard]] constexpr bool stages_by(Staging runs) const {
    for (const Staging own : staging) {
      if (own == runs) return true;
    }
    return false;
  }
  /// Whether a block's rows must not cross from one stretch of `Arguments::stretch` to the next.
  [[nodiscard]] constexpr bool has_stretches() const {
    return stages_by(Staging::slabs) || stages_by(Staging::loose_slabs) ||
           stages_by(Staging::positions);
  }
  [[nodiscard]] constexpr bool summarises() const { return recipe.stage != ops::Stage::finish; }
  /// Whether a row may turn out not to be worth reading.
  [[nodiscard]] constexpr bool skips_rows() const {
    const bool has_marks = has(ops::classes) || has(ops::row_mask);
    if (!recipe.ends_rows) return recipe.formula == ops::Formula::loss_grad || has_marks;
    // The logits' loads must then wait for the class, which does not pay for a short row.
    const bool alone = schedule == Schedule::resident || block_rows() == 1;
    return has_marks && alone && (split || tile() * cluster >= 128);
  }
  [[nodiscard]] constexpr bool reads_pick_factors() const {
    return has(ops::classes) && recipe.is_backward() && !recipe.ends_rows;
  }
  [[nodiscard]] constexpr bool sums_losses() const {
    return has(ops::reduction) && !recipe.is_backward();
  }
  [[nodiscard]] constexpr bool holds_whole_rows() const { return cluster == 1 && !split; }
  [[nodiscard]] constexpr int kept() const { return packs - parked; }
  /// `packs` is rounded up to this many sizes an octave, so that a range of widths shares one
  /// kernel. A kernel with options is limited by its instructions, and unused packs waste them, so
  /// its steps are finer.
  [[nodiscard]] constexpr int pack_steps() const { return has_element_options() ? 4 : 2; }
  /// The number of single elements that every thread of a row is sure to have.
  [[nodiscard]] constexpr int certain_packs() const {
    int grain = 1;
    while (2 * grain * pack_steps() < packs) grain *= 2;
    return vector == 1 && holds_whole_rows() ? packs - grain : 0;
  }
  /// Parked packs that a loop takes at a time. Each has its own running sum.
  [[nodiscard]] constexpr int parked_at_once() const { return parked > 0 && vector == 1 ? 4 : 1; }
  /// Rows in a pack.
  [[nodiscard]] constexpr int lanes() const { return schedule == Schedule::columns ? vector : 1; }
  /// Positions of one row in a pack.
  [[nodiscard]] constexpr int pack_positions() const { return vector / lanes(); }
  /// Positions from one of a thread's packs to its next.
  [[nodiscard]] constexpr int step() const { return members * pack_positions(); }
  /// Positions of one row that a block holds at once.
  [[nodiscard]] constexpr int tile() const { return step() * packs; }
  [[nodiscard]] constexpr int team_threads() const { return members * across; }
  [[nodiscard]] constexpr int team_warps() const { return (team_threads() - 1) / warp_size + 1; }
  /// The threads that share their states by shuffles, or have none to share.
  [[nodiscard]] constexpr int squad_threads() const {
    return across > warp_size ? across : warp_size;
  }
  [[nodiscard]] constexpr int team_rows() const { return across * lanes(); }
  /// Rows that a block works on at once.
  [[nodiscard]] constexpr int rows_at_once() const { return threads / members * lanes(); }
  [[nodiscard]] constexpr int block_rows() const { return rows_at_once() * repeats; }
  /// Numbers in a row's state as it travels between warps: the fields in use, padded to a power of
  /// two.
  [[nodiscard]] constexpr int wire_fields() const {
    int fields = 2;
    while (fields < recipe.field_count()) fields *= 2;
    return fields;
  }
  [[nodiscard]] constexpr int wire_bytes() const { return wire_fields() * size_of(real); }
};

}  // namespace softlight::cuda
