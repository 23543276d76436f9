// How many registers a kernel needs, by rule of thumb. A kernel that needs a few more is given them
// when it is compiled (see KernelSource::min_blocks).
#pragma once

#include <initializer_list>

#include "cuda/device/plan.hpp"

namespace softlight::cuda {

constexpr int registers_needed(const Plan& plan) {
  const int words = size_of(plan.real) / 4;
  const int inputs = plan.recipe.reads_grad() ? 2 : 1;
  const int held = plan.kept() * plan.vector + (plan.ragged ? 1 : 0);
  const int in_passing = plan.parked > 0 ? plan.vector * plan.parked_at_once() : 0;
  const int row_values = plan.lanes() * (plan.wire_fields() + 1);
  int registers = 12 + words * (8 + (held + in_passing) * inputs + row_values);
  if (plan.real == Type::f64) registers += 8;
  if (plan.ragged) registers += 4;
  if (plan.split) registers += plan.summarises() ? 20 : 4;
  if (plan.accumulate) registers += words * plan.vector;

  // The options' packs are all in flight at once, beside the main operands'.
  for (const ops::Operand operand : {ops::bias, ops::second_bias, ops::mask, ops::class_weight}) {
    if (!plan.has(operand)) continue;
    const int size = size_of(plan.type[operand]);
    if (plan.is_staged(operand)) {
      registers += 2;
      continue;
    }
    registers += 2 + (plan.packed[operand] ? held * size / 8 : held * (size + 3) / 4 / 2);
  }
  if (plan.excludes())
    registers +=
        (plan.vector > 1 ? plan.packs : plan.packs / 4) + (plan.has_range() ? 2 * plan.lanes() : 0);
  if (plan.recipe.is_loss()) registers += 4 + words * plan.lanes() * 2;
  if (plan.recipe.ends_rows) registers += 4 + (plan.recipe.is_backward() ? plan.lanes() : 0);
  if (plan.has(ops::row_mask)) registers += plan.lanes();
  if (plan.has(ops::keep)) registers += plan.is_staged(ops::keep) ? 2 : 24;
  if (plan.has(ops::side)) registers += words * (plan.turning ? held + 12 : plan.vector);
  if (plan.capped) registers += words * (4 + (plan.recipe.is_backward() ? held : 0));
  if (plan.has(ops::temperature)) registers += 3 * words * plan.lanes();

  // Addresses that are not a constant away from one another.
  bool gathers = plan.row_axes > 1;
  for (int operand = 0; operand < ops::main_operand_count; ++operand) {
    gathers = gathers || (plan.has(static_cast<ops::Operand>(operand)) && !plan.packed[operand] &&
                          !plan.is_staged(operand));
  }
  if (gathers) registers += 16 + 2 * plan.vector;
  if (plan.row_axes > 1 && !plan.by_lines) registers += held;
  if (plan.schedule == Schedule::columns) registers += 4;
  return registers;
}

}  // namespace softlight::cuda
