#include "cuda/packing.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "core/dtype.hpp"
#include "cuda/device/plan.hpp"

namespace softlight::cuda {
namespace {

using Bits = std::uint64_t;

constexpr int max_vector = pack_bytes / 2;

/// The largest power of two up to `most` that divides all the numbers that were or-ed into `bits`.
int common_vector(Bits bits, int most) { return 1 << std::countr_zero(bits | most); }

/// The bitwise or of `measure` over every axis but `skipped`.
template <class Measure>
Bits fold(const Problem& problem, const Axis& skipped, const Measure& measure) {
  auto bits = static_cast<Bits>(measure(problem.turns));
  for (const AxisList* axes : {&problem.row, &problem.batch}) {
    for (const Axis& axis : *axes) bits |= &axis == &skipped ? 0 : static_cast<Bits>(measure(axis));
  }
  return bits;
}

Bits element_address(const Buffer& buffer) {
  const auto size = static_cast<unsigned>(size_of(buffer.dtype));
  return (reinterpret_cast<std::uintptr_t>(buffer.data) >> std::countr_zero(size)) + buffer.origin;
}

/// The widest packs that `offsets` leave aligned. A pack of over 16 bytes moves 16 at a time.
int widest_pack(const Buffer& buffer, Bits offsets) {
  const int vector = common_vector(offsets, max_vector);
  return buffer.data != nullptr && vector * size_of(buffer.dtype) >= pack_bytes ? max_vector
                                                                                : vector;
}

}  // namespace

bool follows_on(std::span<const Axis> axes, int operand, std::int64_t length) {
  for (const Axis& axis : axes) {
    if (axis.size > 1 && axis.stride[operand] != length) return false;
    length *= axis.size;
  }
  return true;
}

Packing::Packing(const Problem& problem) {
  const int lead = problem.lead();
  const Axis& along = problem.row[0];
  const Axis& across = problem.batch[0];
  const Bits lead_address = element_address(problem.buffers[lead]);
  for (int operand = 0; operand < ops::element_operand_count; ++operand) {
    const Buffer& buffer = problem.buffers[operand];
    if (!buffer.present) continue;
    const auto stride = [operand](const Axis& axis) { return axis.stride[operand]; };
    const auto drift = [&](const Axis& axis) { return stride(axis) - axis.stride[lead]; };
    const Bits address = element_address(buffer);
    if (stride(along) == 1 || along.size <= 1) {
      packed_along[operand] =
          widest_pack(buffer, (address - lead_address) | fold(problem, along, drift));
    }
    if (stride(across) == 1)
      packed_across[operand] = widest_pack(buffer, address | fold(problem, across, stride));
  }

  in_phase_vector = packed_along[lead] > 0 ? max_vector : 1;
  column_vector = common_vector(across.size, max_vector);
  contiguous_rows = problem.row.size() == 1;
  flat = contiguous_rows;
  for (int operand = 0; operand < ops::main_operand_count; ++operand) {
    if (!problem.buffers[operand].present) continue;
    const int size = size_of(problem.buffers[operand].dtype);
    element_size = std::max(element_size, size);
    const bool unit_stride = packed_along[operand] > 0;
    contiguous_rows = contiguous_rows && unit_stride;
    flat = flat && unit_stride && follows_on(problem.batch, operand, along.size);

    // An operand that repeats one value along an axis is gathered there, and limits nothing.
    const std::int64_t step_along = std::abs(along.stride[operand]);
    const std::int64_t step_across = std::abs(across.stride[operand]);
    if (step_along != 0 || unit_stride)
      in_phase_vector = std::clamp(packed_along[operand], 1, in_phase_vector);
    if (step_across != 0) column_vector = std::clamp(packed_across[operand], 1, column_vector);
    if (step_along == 0 || step_across == 0) continue;
    const bool short_runs = problem.row.size() > 1 && along.size < sector_bytes / size &&
                            step_across < std::abs(problem.row[1].stride[operand]);
    runs_across = runs_across || step_across < step_along || short_runs;
    runs_along = runs_along || step_across >= step_along;
  }

  full_vector = pack_bytes / element_size;
  column_vector = std::min(column_vector, full_vector);
  in_phase_vector = std::min(in_phase_vector, full_vector);
  const Bits lead_offsets =
      fold(problem, along, [lead](const Axis& axis) { return axis.stride[lead]; });
  aligned_vector = common_vector(lead_address | along.size | lead_offsets, in_phase_vector);
  if (problem.row.size() > 1) in_phase_vector = aligned_vector;
}

}  // namespace softlight::cuda
