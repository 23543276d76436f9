#include "families/sparse/gradient.hpp"

#include <algorithm>
#include <string>

#include "core/overlap.hpp"
#include "families/sparse/calls.hpp"

namespace softlight::sparse {

ForeignGradient::ForeignGradient(const ConstView& grad, const CheckedPattern& pattern,
                                 const SparseOptions& options, const CheckedView& out) {
  const CheckedView view("grad", grad);
  const int axes = pattern.indexed_axes();
  if (options.grad_pattern) {
    if (options.dense_grad) refuse("dense_grad", "is set beside grad_pattern; give one of them");
    if (is_segments(options.grad_pattern->layout)) {
      refuse("grad_pattern", "holds segments; coo, csr and csc are allowed");
    }
    const CheckedPattern own("grad_pattern", *options.grad_pattern);
    if (own.shape() != pattern.shape() || own.indexed_axes() != axes) {
      refuse(own.name(), "has shape " + to_string(own.shape()) + " with the dense axes " +
                             to_string(own.dense_shape()) + "; it must have those of pattern, " +
                             to_string(pattern.shape()) + " with " +
                             to_string(pattern.dense_shape()));
    }
    own.check_values(view);
    own.check_apart(out);
    source_ = place(view, 0, own.entry_shape().size());
    keys_ = own.keys();
    rises_ = own.rises();
  } else {
    if (view.shape != pattern.shape()) {
      refuse("grad", "has shape " + to_string(view.shape) + "; with dense_grad it must be " +
                         to_string(pattern.shape()));
    }
    source_ = place(view, 0, 0);
    std::shift_left(source_.lane_strides.begin(), source_.lane_strides.end(), axes);
    std::copy_n(view.strides.begin(), axes, dense_strides_.begin());
  }
  check_no_overlap(out, view, view.shape == out.shape);
}

void ForeignGradient::check_contents(Backend& backend) const {
  if (keys_) backend.check(*keys_, rises_, "grad_pattern");
}

Placed ForeignGradient::bring(const Keys& to, const Dims& lanes, DType real, Backend& backend,
                              Scratch& scratch) const {
  const std::int64_t count = to.entries * check_shape("grad", lanes);
  const Placed brought = place_packed(scratch.take(count, size_of(real)), real, lanes);
  const Values values = join({source_, {}, brought}, lanes);
  if (keys_) {
    Scratch rest = scratch;
    const Grouping from = keys_->sorted ? Grouping{*keys_} : group_in(rest, *keys_, backend);
    backend.match({to, from, values}, rest);
  } else {
    backend.gather({to, dense_strides_, values}, scratch);
  }
  return brought;
}

}  // namespace softlight::sparse
