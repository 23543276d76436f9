// Brings a list of axes to its simplest form, so that back ends see few distinct layouts.
#pragma once

#include "core/problem.hpp"

namespace softlight {

/// Takes an operand out of a problem, so that it keeps no axes apart.
void remove(Problem& problem, ops::Operand operand);

/// `to` takes the array of `from`, which keeps it too.
void move_operand(Problem& problem, ops::Operand from, ops::Operand to);

/// Moves every operand `count` steps along `axis`.
void advance(Buffers& buffers, const Axis& axis, std::int64_t count);

/// For an array that had none, as it lies in scratch memory. It stays as far from `start` as it has
/// been moved.
void set_address(Buffer& buffer, void* start);

/// Orders the axes by the size of the strides of `lead`, and turns around those along which no
/// main operand ascends.
void order_axes(AxisList& axes, ops::Operand lead, Buffers& buffers);

/// Drops axes of size 1, joins neighbours that every operand walks as one, and returns the number
/// of positions.
std::int64_t merge_axes(AxisList& axes);

}  // namespace softlight
