#include "framework.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string>

#include "core/dtype.hpp"
#include "core/on_demand.hpp"

namespace softlight::python {
namespace {

/// A smaller call ends within tens of microseconds, and retaking the GIL can take far longer.
constexpr double elements_to_release_gil = 1 << 14;

}  // namespace

Dims to_dims(nb::handle sequence) {
  Dims dims;
  for (const nb::handle value : sequence) dims.push_back(nb::cast<std::int64_t>(value));
  return dims;
}

nb::list to_list(const Dims& dims) {
  nb::list list;
  for (const std::int64_t value : dims) list.append(value);
  return list;
}

/// Broadcast axes and those of size 1 say nothing about the layout, so they stay where they are.
Dims dense_strides(const Dims& shape, const Dims& like_strides) {
  const auto step = [&](int axis) { return shape[axis] > 1 ? std::abs(like_strides[axis]) : 0; };
  std::array<int, max_rank> slowest_first{};
  std::iota(slowest_first.begin(), slowest_first.end(), 0);
  for (int outer = 0; outer < shape.size(); ++outer) {
    for (int inner = outer + 1; inner < shape.size(); ++inner) {
      const std::int64_t outer_step = step(slowest_first[outer]);
      if (outer_step != 0 && outer_step < step(slowest_first[inner])) {
        std::swap(slowest_first[outer], slowest_first[inner]);
      }
    }
  }
  std::array<std::int64_t, max_rank> strides{};
  if (std::ranges::find(shape, 0) == shape.end()) {
    std::int64_t stride = 1;
    for (int place = shape.size() - 1; place >= 0; --place) {
      strides[slowest_first[place]] = stride;
      stride *= shape[slowest_first[place]];
    }
  }
  return std::span<const std::int64_t>(strides.data(), shape.size());
}

Array Framework::checked(nb::handle value, const char* name) const {
  if (std::optional<Array> array = describe(value, name)) return std::move(*array);
  throw Error(ErrorKind::value,
              std::string(name) + " has no memory behind it; it must hold its values");
}

std::optional<DType> Framework::float_type(nb::handle dtype) const {
  for (const DType each : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    if (dtype.is(dtype_object(each))) return each;
  }
  return std::nullopt;
}

Array Framework::empty_like(const Array& like, DType dtype) const {
  return allocate(like, like.view.shape, like.view.strides, dtype);
}

Array Framework::allocate(const Array& like, const Dims& shape, const Dims& like_strides,
                          DType dtype) const {
  return checked(hooks_.allocate(like.owner, to_list(shape),
                                 to_list(dense_strides(shape, like_strides)), dtype_object(dtype)),
                 "the result");
}

void Framework::check_rank(int rank, const char* name) {
  if (rank <= max_rank) return;
  throw Error(ErrorKind::value, name + (" has " + std::to_string(rank)) + " axes; at most " +
                                    std::to_string(max_rank) + " are allowed");
}

bool Framework::compile_only(const Job& job) {
  const nb::gil_scoped_release released;
  return cuda::jit::compile_only(job);
}

void Framework::run_on_cpu(const Array& source, const Job& job, const Context& context) {
  double elements = 1;
  for (const std::int64_t size : source.view.shape) elements *= static_cast<double>(size);
  std::optional<nb::gil_scoped_release> released;
  if (elements >= elements_to_release_gil) released.emplace();
  job(context);
}

void Framework::run_on_gpu(const Array& source, const Job& job, void* stream,
                           const AllocateBytes& allocate) {
  OwnedBytes scratch;
  // Any call may have to compile its kernel, or wait for room in the stream.
  const nb::gil_scoped_release released;
  run_on_demand(source.device, stream, job, [&](std::size_t size) {
    const nb::gil_scoped_acquire acquired;
    return (scratch = allocate(size)).second;
  });
}

}  // namespace softlight::python
