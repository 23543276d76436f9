#include "torch/routing.hpp"

#include "core/checks.hpp"

namespace softlight::python {

bool fused_loss_pays(std::int64_t rows, std::int64_t classes, bool on_gpu) {
  // A row costs the fused loss as much as about 50 logits, so over two classes it has a tenth of
  // PyTorch's speed. With fewer rows than these, that costs under 50 us.
  return on_gpu ? classes >= 512 || rows < 65536 : classes >= 192 || rows < 512;
}

bool dense_kernel_pays(Operation operation, const ConstView& source, std::int64_t dim,
                       bool on_gpu) {
  const int rank = source.shape.size();
  if (dim < -rank || dim >= rank) return true;
  const auto axis = static_cast<int>(dim < 0 ? dim + rank : dim);
  double elements = 1;
  double columns = 1;
  for (int each = rank - 1; each >= 0; --each) {
    if (each == axis) columns = elements;
    elements *= static_cast<double>(source.shape[each]);
  }
  // ATen copies any other array first, and is through a small one long before 0.3 ms.
  if (elements < (on_gpu ? 1 << 22 : 1 << 15) || !is_contiguous(source.shape, source.strides)) {
    return true;
  }
  const std::int64_t width = source.shape[axis];
  // ATen keeps these rows in a warp, at the ceiling, and the extra arithmetic shows in f64.
  if (on_gpu) {
    const bool log =
        operation == Operation::log_softmax || operation == Operation::log_softmax_backward;
    return !log || source.dtype != DType::f64 || columns > 1 || width > 1024;
  }
  // Down short columns ATen is vectorised too. softlight has from 0.65 to twice its speed there, by
  // the processor and the strides.
  return columns < 16 || width >= 128;
}

}  // namespace softlight::python
