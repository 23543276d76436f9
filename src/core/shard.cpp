#include "core/shard.hpp"

#include <algorithm>
#include <limits>

#include "core/axes.hpp"
#include "core/operation.hpp"

namespace softlight {
namespace {

std::int64_t count_rows(const Dims& shape, const Axes& dim) {
  return check_shape("x", reduced_shape(shape, dim));
}

}  // namespace

void check_row_major(const CheckedView& view, const Dims& shape) {
  if (view.shape != shape) {
    refuse(view.name,
           "has shape " + to_string(view.shape) + "; this call needs " + to_string(shape));
  }
  if (view.strides !=
      CheckedView(view.name, view.data, view.dtype, shape, {}, float_types).strides) {
    refuse(view.name, "has gaps or another order; it must be row-major");
  }
}

Partials keep_partials(ProblemBuilder& builder, const Shard& shard, std::int64_t size) {
  if (shard.partial && !shard.partials) {
    return {keep_numbers(builder, "partial", *shard.partial, {size}, true), {}};
  }
  if (shard.partial || !shard.partials) refuse("shard", "needs one of partial and partials");
  const Dims& shape = shard.partials->shape;
  const std::int64_t shards = shape.size() == 2 ? std::max<std::int64_t>(shape[0], 1) : 1;
  return {keep_numbers(builder, "partials", *shard.partials, {shards, size}, false),
          {shards, size}};
}

std::int64_t count_numbers(const Dims& shape, const Axes& dim, std::int64_t size) {
  return check_shape("the rows' numbers", {count_rows(shape, dim), size});
}

void place_records(ProblemBuilder& builder, Problem& problem, const Shard& shard) {
  if (problem.has(ops::keep)) refuse("dropout", "is not 0; a shard takes none");
  const int fields = problem.recipe.field_count();
  const std::int64_t size = count_numbers(builder.source().shape, builder.row_axis(), fields);
  const Partials partials = keep_partials(builder, shard, size);
  builder.place(ops::record, {partials.data, 0, DType::f64, true}, builder.record_strides(fields));
  problem.records = partials.records;
}

void enter_stage(Problem& problem, ops::Stage stage) {
  problem.recipe.stage = stage;
  if (stage == ops::Stage::whole) return;
  if (stage == ops::Stage::finish) {
    problem.batch_invariant = false;  // nothing is summed, so any plan gives the same bits
    return;
  }
  for (const ops::Operand unused : {ops::out, ops::side, ops::second_side, ops::lse, ops::grad_lse,
                                    ops::sink, ops::grad_sink, ops::grad_temperature}) {
    remove(problem, unused);
  }
  problem.accumulate = false;
  problem.extras.sink = -std::numeric_limits<double>::infinity();
}

std::int64_t partial_size(Operation operation, const Arrays& arrays, const Options& options) {
  check_combination(operation, arrays, options);
  return count_numbers((arrays.x ? *arrays.x : arrays.y.value()).shape, options.dim,
                       recipe_of(operation, arrays, options).field_count());
}

}  // namespace softlight
