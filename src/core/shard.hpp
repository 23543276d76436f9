// The two steps of a call on one shard of each row.
#pragma once

#include "core/problem_builder.hpp"
#include "softlight/shard.hpp"

namespace softlight {

/// A shard's partial result, or those of all shards.
struct Partials {
  void* data;
  ops::Records records;
};

/// Checks whichever of `partial` and `partials` the shard has, for `size` numbers a shard.
Partials keep_partials(ProblemBuilder& builder, const Shard& shard, std::int64_t size);

void check_row_major(const CheckedView& view, const Dims& shape);

/// Checks an array of f64 that must be row-major and of this shape. This is a template because the
/// builder keeps a reference to `view`, and converting it would make a temporary.
template <class Void>
void* keep_numbers(ProblemBuilder& builder, const char* name, const BasicView<Void>& view,
                   const Dims& shape, bool written) {
  check_row_major(builder.keep(name, view, written, {DType::f64, DType::f64, "only f64 is"}),
                  shape);
  return const_cast<void*>(static_cast<const void*>(view.data));
}

/// The total size of the records of all rows of `shape`, at `size` numbers a row.
std::int64_t count_numbers(const Dims& shape, const Axes& dim, std::int64_t size);

/// Makes the shard's partial results the `record` operand of a dense operation.
void place_records(ProblemBuilder& builder, Problem& problem, const Shard& shard);

/// Sets the stage, and removes the operands that it does not need.
void enter_stage(Problem& problem, ops::Stage stage);

}  // namespace softlight
