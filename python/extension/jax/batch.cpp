#include "jax/batch.hpp"

#include <functional>
#include <numeric>
#include <utility>

#include "core/dtype.hpp"

namespace softlight::python::jax {
namespace {

using Sizes = std::span<const std::int64_t>;

std::int64_t product(Sizes sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies{});
}

/// The examples are counted in row-major order.
View example_of(const Buffer& buffer, Sizes batch, std::int64_t example) {
  const Sizes own = Sizes(buffer.shape).subspan(batch.size());
  std::int64_t offset = 0;
  std::int64_t stride = product(own) * size_of(buffer.dtype);
  for (std::size_t axis = batch.size(); axis-- > 0; example /= batch[axis]) {
    offset += example % batch[axis] % buffer.shape[axis] * stride;
    stride *= buffer.shape[axis];
  }
  return {static_cast<char*>(buffer.data) + offset, buffer.dtype, Dims(own)};
}

bool folds(const Buffer& buffer, Extent extent, Sizes batch) {
  const std::int64_t examples = product(Sizes(buffer.shape).first(batch.size()));
  if (extent == Extent::shared) return examples == 1;
  if (extent == Extent::records) return examples == product(batch);
  return buffer.shape.size() <= max_rank;
}

/// The array for all examples at once. `rank` is that of the first array of one example.
View folded(const Buffer& buffer, Extent extent, Sizes batch, int rank) {
  if (extent == Extent::shared) return example_of(buffer, batch, 0);
  if (extent == Extent::records) return {buffer.data, buffer.dtype, {product(buffer.shape)}};
  const std::int64_t own = std::ssize(buffer.shape) - std::ssize(batch);
  std::vector<std::int64_t> shape = buffer.shape;
  if (extent == Extent::broadcast || (extent == Extent::rows && own == 0)) {
    shape.insert(shape.end() - own, std::max<std::int64_t>(rank - own, 0), 1);
  }
  std::vector<std::int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies{});
  for (std::size_t axis = 0; axis < batch.size(); ++axis) {
    if (std::exchange(shape[axis], batch[axis]) != batch[axis]) strides[axis] = 0;
  }
  return {buffer.data, buffer.dtype, Dims(Sizes(shape)), Dims(Sizes(strides))};
}

/// Turns the call on one example into a call on the whole batch, if it can.
bool fold(FamilyCall& call, std::span<const Buffer> buffers, Sizes batch) {
  const auto extent = [&](const Buffer& buffer) { return call.family.field(buffer.slot).extent; };
  const auto fits = [&](const Buffer& buffer) { return folds(buffer, extent(buffer), batch); };
  if (!call.family.folds(call) || !std::ranges::all_of(buffers, fits)) return false;
  const int rank = call.arrays[call.source()].shape.size();
  Dims dim;
  for (const int axis : SlotRange{call.row_axes().to_ulong()}) {
    dim.push_back(axis + std::ssize(batch));
  }
  call.settings.set_dim(dim);
  for (const Buffer& buffer : buffers) {
    call.arrays.set(buffer.slot, folded(buffer, extent(buffer), batch, rank));
  }
  return true;
}

}  // namespace

void run_batch(FamilyCall call, std::span<const Buffer> buffers, Sizes batch,
               const Context& context) {
  for (std::int64_t example = 0; example < product(batch); ++example) {
    for (const Buffer& buffer : buffers) {
      call.arrays.set(buffer.slot, example_of(buffer, batch, example));
    }
    const bool has_all = example == 0 && !batch.empty() && fold(call, buffers, batch);
    call.family.run(call, context);
    if (has_all) return;
  }
}

}  // namespace softlight::python::jax
