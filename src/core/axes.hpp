// Brings a list of axes to its simplest form, so that back ends see few distinct layouts.
#pragma once

#include "core/problem.hpp"

namespace softlight {

/// Takes an operand out of a problem, so that its strides no longer stop axes from merging.
void remove(Problem& problem, ops::Operand operand);

/// Gives operand `to` the array of `from`. `from` keeps it too.
void move_operand(Problem& problem, ops::Operand from, ops::Operand to);

/// Moves every operand `count` steps along `axis`.
void advance(Buffers& buffers, const Axis& axis, std::int64_t count);

/// Gives a buffer in scratch memory its address: `start`, plus however far it was already advanced.
void set_address(Buffer& buffer, void* start);

/// Orders the axes by the size of the strides of `lead`, and reverses those along which no main
/// operand ascends.
void order_axes(AxisList& axes, ops::Operand lead, Buffers& buffers);

/// Drops axes of size 1, joins neighbours that every operand walks as one, and returns the number
/// of positions.
std::int64_t merge_axes(AxisList& axes);

}  // namespace softlight
