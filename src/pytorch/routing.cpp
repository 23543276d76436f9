#include "pytorch/routing.hpp"

#include <cmath>
#include <optional>

#include "core/checks.hpp"
#include "cpu/plan.hpp"

namespace softlight::torch {
namespace {

/// An array around one of its axes.
struct Layout {
  double elements = 1;
  double classes = 1;
  double columns = 1;  // the elements after the axis
};

/// Absent for a bad `dim`, and for an array so small that ATen takes far less than 0.3 ms.
std::optional<Layout> large_layout(const ConstView& source, std::int64_t dim, bool on_gpu) {
  const int rank = source.shape.size();
  if (dim < -rank || dim >= rank) return {};
  const auto axis = static_cast<int>(dim < 0 ? dim + rank : dim);
  Layout layout;
  for (int each = rank - 1; each >= 0; --each) {
    if (each == axis) layout.columns = layout.elements;
    layout.elements *= static_cast<double>(source.shape[each]);
  }
  layout.classes = static_cast<double>(source.shape[axis]);
  if (layout.elements < (on_gpu ? 1 << 22 : 1 << 15)) return {};
  return layout;
}

/// Also absent for an array that is not contiguous. ATen copies that first, so softlight wins.
std::optional<Layout> judged_layout(const ConstView& source, std::int64_t dim, bool on_gpu) {
  if (!is_contiguous(source.shape, source.strides)) return {};
  return large_layout(source, dim, on_gpu);
}

/// On the CPU softlight starts afresh for each block of columns, and ATen is vectorised from 8 on.
bool has_blocks_under(const Layout& layout, double elements) {
  return layout.columns >= 8 && layout.classes * layout.columns < elements;
}

/// softlight's threads share these by lines, and ATen's would fight over their cache lines.
bool has_few_long_columns(const Layout& layout) {
  const double blocks = layout.elements / (layout.classes * layout.columns);
  const double strips = blocks * std::ceil(layout.columns / cpu::tuning::shared_columns);
  return layout.columns >= 16 && strips < cpu::tuning::ample_strips &&
         layout.classes >= 2 * cpu::tuning::least_band_lines;
}

}  // namespace

bool fused_loss_pays(const ConstView& logits, bool on_gpu) {
  if (on_gpu) return true;
  const std::optional<Layout> layout = judged_layout(logits, 1, on_gpu);
  return !layout || !has_blocks_under(*layout, 512);
}

bool dense_kernel_pays(Operation operation, const ConstView& source, std::int64_t dim,
                       bool on_gpu) {
  const std::optional<Layout> layout = judged_layout(source, dim, on_gpu);
  if (!layout) return true;
  const bool is_f64 = source.dtype == DType::f64;
  // ATen keeps these rows in a warp, at the ceiling, and the extra arithmetic shows in f64.
  if (on_gpu) {
    const bool log =
        operation == Operation::log_softmax || operation == Operation::log_softmax_backward;
    return !log || !is_f64 || layout->columns > 1 || layout->classes > 1024;
  }
  // Down columns, ATen's gradient of softmax is as fast as memory.
  if (operation == Operation::softmax_backward)
    return layout->columns < (is_f64 ? 2 : 4) || has_few_long_columns(*layout);
  return source.dtype < DType::f32 || !has_blocks_under(*layout, is_f64 ? 256 : 128);
}

bool masked_kernel_pays(Operation operation, const ConstView& source, std::int64_t dim,
                        bool on_gpu) {
  if (on_gpu) return true;
  const std::optional<Layout> layout = large_layout(source, dim, on_gpu);
  if (!layout) return true;
  // ATen's loops are scalar but cost nothing to start, so they win on short rows and small blocks.
  const bool along_rows = layout->columns == 1;
  if (operation == Operation::softmax)
    return layout->classes * layout->columns >= (along_rows ? 16 : 128);
  // Its gradient has no exponential to compute, so it wins on more shapes.
  return source.dtype != DType::f64 && layout->classes >= 128 &&
         (along_rows || layout->columns >= 64);
}

}  // namespace softlight::torch
