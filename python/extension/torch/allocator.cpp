#include "torch/allocator.hpp"

namespace softlight::python {
namespace {

nb::object find(nb::object scope, std::initializer_list<const char*> path) {
  for (const char* name : path) scope = nb::getattr(scope, name, nb::none());
  return scope;
}

bool is_row_major(const View& view) {
  std::int64_t stride = 1;
  for (int axis = view.shape.size() - 1; axis >= 0; --axis) {
    if (view.strides[axis] != stride) return false;
    if (__builtin_mul_overflow(stride, view.shape[axis], &stride)) return false;
  }
  return true;
}

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = nb::steal(PyTuple_New(dims.size()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis) {
    PyObject* number = PyLong_FromLongLong(dims[axis]);
    if (number == nullptr) throw nb::python_error();
    PyTuple_SetItem(tuple.ptr(), axis, number);
  }
  return tuple;
}

}  // namespace

TorchAllocator::TorchAllocator(const nb::module_& torch)
    : tensor_type_(torch.attr("Tensor")),
      on_cpu_(find(torch, {"_C", "_dynamo", "guards", "_empty_strided_cpu"})),
      on_gpu_(find(torch, {"_C", "_dynamo", "guards", "_empty_strided_cuda"})),
      current_gpu_(find(torch, {"_C", "_cuda_getDevice"})),
      count_gpus_(find(torch, {"_C", "_cuda_getDeviceCount"})) {}

nb::object TorchAllocator::empty_like(const Array& like, nb::handle dtype) const {
  const bool cpu = like.device.kind == Device::Kind::cpu;
  const nb::handle allocate = cpu ? on_cpu_ : on_gpu_;
  if (allocate.is_none() || !like.owner.type().is(tensor_type_) || !is_row_major(like.view) ||
      !(cpu || is_current(like.device.index))) {
    return {};
  }
  return allocate(to_tuple(like.view.shape), to_tuple(like.view.strides), dtype);
}

bool TorchAllocator::is_current(int gpu) const {
  if (current_gpu_.is_none() || count_gpus_.is_none()) return false;
  if (gpu_count_ == 0) gpu_count_ = nb::cast<int>(count_gpus_());
  return gpu_count_ == 1 || nb::cast<int>(current_gpu_()) == gpu;
}

}  // namespace softlight::python
