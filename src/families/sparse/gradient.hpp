// Maps a gradient that is dense, or has another pattern, to the entries of the call.
#pragma once

#include "families/sparse/backend.hpp"
#include "families/sparse/pattern.hpp"
#include "families/sparse/values.hpp"

namespace softlight::sparse {

class ForeignGradient {
 public:
  static bool is_asked_for(const SparseOptions& options) {
    return options.grad_pattern || options.dense_grad;
  }

  ForeignGradient(const ConstView& grad, const CheckedPattern& pattern,
                  const SparseOptions& options, const CheckedView& out);

  [[nodiscard]] DType dtype() const { return source_.buffer.dtype; }

  void check_contents(Backend& backend) const;

  /// One value of type `real` for each entry of `to` and each lane, in memory from `scratch`.
  Placed bring(const Keys& to, const Dims& lanes, DType real, Backend& backend,
               Scratch& scratch) const;

 private:
  Placed source_;
  std::optional<Keys> keys_;  // none for a dense gradient
  bool rises_ = false;
  Strides dense_strides_{};
};

}  // namespace softlight::sparse
