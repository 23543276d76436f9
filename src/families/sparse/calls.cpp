// Runs calls, and builds those that change a pattern: coalescing and preparing.
#include "families/sparse/calls.hpp"

#include <limits>
#include <memory>
#include <string>

#include "core/overlap.hpp"
#include "core/workspace.hpp"
#include "families/sparse/pattern.hpp"
#include "families/sparse/values.hpp"

namespace softlight::sparse {
namespace {

void check_coalesced_indices(const CheckedView& indices, const CheckedPattern& pattern) {
  const Dims wanted{pattern.indexed_axes(), pattern.keys().entries};
  if (indices.shape != wanted) {
    refuse(indices.name, "has shape " + to_string(indices.shape) + "; it must be " +
                             to_string(wanted) + ": batch and sparse axes, then entries");
  }
  for (int axis = 0; axis < pattern.indexed_axes(); ++axis) {
    if (indices.dtype == DType::i32 && pattern.shape()[axis] > std::int64_t{1} << 31) {
      throw Error(ErrorKind::type, indices.name + (" has dtype i32; the shape " +
                                                   to_string(pattern.shape()) + " needs i64"));
    }
  }
}

/// The keys that `distinct` writes. They differ from its input keys only in where they lie.
Keys written_keys(const DistinctProblem& distinct) {
  Keys keys = distinct.from.keys;
  const Buffer& indices = distinct.indices;
  for (int axis = 0; axis < keys.count; ++axis) {
    keys.coordinates[axis] = {.data = static_cast<const char*>(indices.data) +
                                      axis * distinct.axis_stride * size_of(indices.dtype),
                              .stride = distinct.entry_stride,
                              .size = keys.coordinates[axis].size,
                              .wide = indices.dtype == DType::i64};
  }
  keys.per_batch = keys.entries;
  keys.sorted = false;  // the padding of -1 breaks the order
  return keys;
}

/// What `prepare` does, given where the groups go.
struct Preparation {
  Preparation(const Pattern& given, std::int64_t dim)
      : pattern("pattern", given),
        axis(is_segments(given.layout) ? 0 : pattern.resolve(dim)),
        keys(pattern.segments_along(axis)) {}

  [[nodiscard]] std::size_t size(const Backend& backend) const {
    return needs_groups(keys) ? backend.groups_size(keys) : 0;
  }

  [[nodiscard]] SparseCall call(void* memory) const {
    return [this, memory](Backend& backend, Scratch scratch) {
      if (!needs_groups(keys)) return;
      if (!scratch.is_dry())
        backend.check(pattern.keys(), pattern.rises(), pattern.contents_name());
      backend.group(keys, memory, scratch);
    };
  }

  CheckedPattern pattern;
  int axis;
  Keys keys;
};

}  // namespace

std::size_t measure(const SparseCall& call, Backend& backend) {
  return measure_workspace([&](Scratch scratch) { call(backend, scratch); });
}

void execute(const SparseCall& call, Backend& backend, const Context& context) {
  run_in_workspace([&](Scratch scratch) { call(backend, scratch); }, context);
}

Grouping group_in(Scratch& scratch, const Keys& keys, Backend& backend) {
  if (keys.entries == 0) return {keys};
  void* groups = scratch.take(backend.groups_size(keys));
  backend.group(keys, groups, scratch);
  return {keys, groups};
}

void check_groups_memory(const char* name, const void* data, std::size_t size, std::size_t needed) {
  if (needed == 0) return;
  if (data == nullptr || size < needed) {
    refuse(name, "has " + std::to_string(data == nullptr ? 0 : size) +
                     " bytes; this pattern needs " + std::to_string(needed) +
                     " on this device (see prepared_sizes)");
  }
  if (reinterpret_cast<std::uintptr_t>(data) % Scratch::alignment != 0) {
    refuse(name, "is misaligned; it must start at a multiple of " +
                     std::to_string(Scratch::alignment) + " bytes");
  }
}

SparseCall coalesce_call(const Pattern& tensor, const ConstView& values, const Coalesced& out) {
  if (is_segments(tensor.layout)) refuse("pattern", "holds segments; coalesce takes a tensor");
  const CheckedPattern pattern("pattern", tensor);
  const CheckedView source("values", values);
  const CheckedView indices("the coalesced indices", out.indices, integer_types);
  const CheckedView sums("the coalesced values", out.values);
  const CheckedView count("count", out.count, {DType::i64, DType::i64, "only i64 is"});
  pattern.check_values(source);
  check_coalesced_indices(indices, pattern);
  const Dims lanes = pattern.dense_shape();
  if (sums.shape.empty() || sums.shape[0] != pattern.keys().entries ||
      slice(sums.shape, 1, sums.shape.size()) != lanes) {
    refuse(sums.name, "has shape " + to_string(sums.shape) + "; it must be the " +
                          std::to_string(pattern.keys().entries) + " entries, then " +
                          to_string(lanes));
  }
  if (check_shape("count", count.shape) != 1) {
    refuse("count", "has shape " + to_string(count.shape) + "; it must hold one number");
  }
  for (const CheckedView* output : {&indices, &sums, &count}) {
    check_no_self_overlap(*output);
    pattern.check_apart(*output);
    for (const CheckedView* other : {&source, &indices, &sums, &count}) {
      if (other != output) check_no_overlap(*output, *other, false);
    }
  }

  const PlacedArrays arrays{place(source, 0, pattern.entry_shape().size()), {}, place(sums, 0, 1)};
  const DistinctProblem described{
      {pattern.keys()},
      {.data = out.indices.data, .dtype = indices.dtype, .present = true},
      indices.strides[0],
      indices.strides[1],
      static_cast<std::int64_t*>(out.count.data)};
  return [=, rises = pattern.rises(), has_axes = pattern.indexed_axes() > 0,
          has_values = !sums.empty](Backend& backend, Scratch scratch) {
    DistinctProblem distinct = described;
    const Keys& keys = described.from.keys;
    if (!scratch.is_dry()) backend.check(keys, rises, "pattern");
    if (!has_axes) {  // The one constant coordinate has no place among the caller's indices.
      distinct.indices.data = scratch.take(keys.entries, size_of(distinct.indices.dtype));
      distinct.entry_stride = 1;
    }
    distinct.from = group_in(scratch, keys, backend);
    backend.distinct(distinct, scratch);
    if (has_values) {
      backend.match({written_keys(distinct), distinct.from, join(arrays, lanes)}, scratch);
    }
  };
}

PreparedSizes prepared_sizes(const Pattern& pattern, std::int64_t dim, Backend& backend) {
  const Preparation preparation(pattern, dim);
  std::size_t unused = 0;
  return {preparation.size(backend),
          measure(preparation.call(Scratch::measuring(unused).take(0)), backend)};
}

Pattern prepare(const Pattern& pattern, std::int64_t dim, void* memory, std::size_t size,
                Backend& backend, const Context& context) {
  const Preparation preparation(pattern, dim);
  const std::size_t needed = preparation.size(backend);
  check_groups_memory("memory", memory, size, needed);
  const View bytes(memory, DType::u8, {static_cast<std::int64_t>(needed)});
  preparation.pattern.check_apart(CheckedView("memory", bytes, mask_types));
  execute(preparation.call(memory), backend, context);
  Pattern prepared = pattern;
  prepared.groups = Groups{memory, needed, preparation.axis};
  return prepared;
}

}  // namespace softlight::sparse
