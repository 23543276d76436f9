// Everything that is decided before a kernel is compiled. A Plan is the planner's result, the
// registry's key and the kernel's one template argument.
#pragma once

#include "core/maths/element_options.hpp"
#include "core/maths/formula.hpp"
#include "core/maths/philox.hpp"

namespace softlight::cuda {

inline constexpr int warp_size = 32;
inline constexpr int pack_bytes = 16;  // the widest access

/// A `counter` is no array: its address, in steps of one, is its value.
enum class Type : unsigned char { absent, f16, bf16, f32, f64, byte, i32, i64, counter };

constexpr int size_of(Type type) {
  if (type == Type::absent) return 0;
  if (type == Type::byte || type == Type::counter) return 1;
  if (type == Type::f16 || type == Type::bf16) return 2;
  return type == Type::f32 || type == Type::i32 ? 4 : 8;
}

enum class Schedule : unsigned char {
  resident,  // neighbouring threads hold neighbouring packs of one row
  staged,    // a block moves one flat run through shared memory, whatever its rows' alignment
  columns,   // neighbouring threads, and the elements of a pack, belong to neighbouring rows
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
  bool packed[ops::element_operand_count] = {};  // a pack is contiguous and aligned
  bool scaled = false;                           // the gain is not 1
  bool capped = false;
  bool chained = false;  // Extras::chain is not 1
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
  bool overwrites = false;  // staged: `out` takes the place of `source` in shared memory
  unsigned char vector = 1;
  unsigned char packs = 1;
  unsigned char parked = 0;  // how many of the packs wait in shared memory, not in registers
  unsigned char across = 1;
  unsigned char cluster = 1;  // blocks that share a row
  unsigned char repeats = 1;  // staged: rows that a team takes in turn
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
  /// Whether an element takes more than the main operands, which is all that can be parked.
  [[nodiscard]] constexpr bool has_element_options() const {
    return ops::has_element_options(*this, capped);
  }
  [[nodiscard]] constexpr bool summarises() const { return recipe.stage != ops::Stage::finish; }
  /// Whether a row may turn out not to be worth reading.
  [[nodiscard]] constexpr bool skips_rows() const {
    return recipe.formula == ops::Formula::loss_grad || has(ops::classes);
  }
  [[nodiscard]] constexpr int kept() const { return packs - parked; }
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
