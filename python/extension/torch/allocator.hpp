// New tensors by way of Inductor's allocation functions, which skip PyTorch's argument parser and
// dispatcher and so take half the time of torch.empty_like.
#pragma once

#include "framework.hpp"

namespace softlight::python {

class TorchAllocator {
 public:
  explicit TorchAllocator(const nb::module_& torch);

  /// A tensor with the shape, strides and device of `like`. Null if PyTorch must be asked the usual
  /// way: for a subclass, another layout than row-major, or another GPU than the current one.
  [[nodiscard]] nb::object empty_like(const Array& like, nb::handle dtype) const;

 private:
  [[nodiscard]] bool is_current(int gpu) const;

  nb::object tensor_type_;
  // None, each of them, in a PyTorch that lacks it.
  nb::object on_cpu_;
  nb::object on_gpu_;
  nb::object current_gpu_;
  nb::object count_gpus_;
  mutable int gpu_count_ = 0;  // asked only once there is a GPU tensor, so as not to start CUDA
};

}  // namespace softlight::python
