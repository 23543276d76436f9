// Checks a softmax call on a tensor or on segments, and picks the primitives that make it.
#include <string>

#include "core/operation.hpp"
#include "core/overlap.hpp"
#include "families/sparse/calls.hpp"
#include "families/sparse/gradient.hpp"

namespace softlight::sparse {
namespace {

/// The dense checks of the arrays and numbers, and the recipe that they lead to.
Problem describe_values(Operation operation, const Arrays& given, const SparseOptions& options) {
  const Options dense{
      .scale = options.scale, .temperature = options.temperature, .empty = options.empty};
  const ops::Recipe recipe{formula_of(operation, given.y.has_value())};
  if (recipe.formula == ops::Formula::logsumexp || recipe.formula == ops::Formula::logsumexp_grad) {
    refuse("operation", "is a logsumexp; sparse calls take softmax, softmin and log_softmax");
  }
  if (!ForeignGradient::is_asked_for(options)) return describe(operation, given, dense);

  check_combination(operation, given, dense);
  if (!recipe.is_backward()) {
    refuse(options.dense_grad ? "dense_grad" : "grad_pattern",
           "is set; only a backward call takes it");
  }
  Arrays arrays = given;
  arrays.grad = given.x ? given.x : given.y;  // stands in for the gradient once it is brought
  return describe(operation, arrays, dense);
}

class SoftmaxCall {
 public:
  SoftmaxCall(Operation operation, const Pattern& given, const Arrays& arrays,
              const SparseOptions& options)
      : numbers_(describe_values(operation, arrays, options)) {
    const CheckedView source(arrays.x ? "x" : "y", arrays.x ? *arrays.x : *arrays.y);
    const CheckedView out("out", *arrays.out);
    const bool on_segments = is_segments(given.layout);
    if (on_segments && source.shape.empty()) {
      refuse(source.name, "is 0-d; segments need an axis of entries");
    }
    const int first = on_segments ? resolve_axis(options.dim.value_or(0), source.shape.size()) : 0;
    const CheckedPattern pattern("pattern", given, on_segments ? source.shape[first] : 0);
    const int end = first + pattern.entry_shape().size();
    if (on_segments) {
      check_segments(pattern, source, first, options);
      segments_ = pattern.keys();
    } else {
      choose_axis(given, pattern, source, options.dim.value_or(-1));
    }
    pattern.check_apart(out);
    keys_ = pattern.keys();
    rises_ = pattern.rises();
    contents_name_ = pattern.contents_name();
    is_empty_ = source.empty;
    if (needs_groups(segments_)) groups_ = given.groups;
    if (groups_ && groups_->data != nullptr) {
      const ConstView bytes(groups_->data, DType::u8, {static_cast<std::int64_t>(groups_->size)});
      check_no_overlap(out, CheckedView("groups", bytes, mask_types), false);
    }

    for (int axis = 0; axis < source.shape.size(); ++axis) {
      if (axis < first || axis >= end) lanes_.push_back(source.shape[axis]);
    }
    arrays_[ops::source] = place(source, first, end);
    arrays_[ops::out] = place(out, first, end);
    if (ForeignGradient::is_asked_for(options)) {
      foreign_.emplace(*arrays.grad, pattern, options, out);
      if (foreign_->dtype() == DType::f64) numbers_.real = DType::f64;
    } else if (arrays.grad) {
      arrays_[ops::grad] = place(CheckedView("grad", *arrays.grad), first, end);
    }
  }

  void operator()(Backend& backend, Scratch scratch) const {
    if (groups_) {
      check_groups_memory("groups", groups_->data, groups_->size, backend.groups_size(segments_));
    }
    if (!scratch.is_dry()) {
      if (foreign_) foreign_->check_contents(backend);
      if (!groups_ || foreign_) backend.check(keys_, rises_, contents_name_);
    }
    if (is_empty_) return;

    PlacedArrays arrays = arrays_;
    if (foreign_) {
      arrays[ops::grad] = foreign_->bring(keys_, lanes_, numbers_.real, backend, scratch);
    }
    if (segments_.count == 0) {
      return backend.dense(dense_problem(numbers_, arrays, keys_.entries, lanes_, lane_axis_),
                           scratch);
    }
    const SegmentProblem problem{{segments_, groups_ ? groups_->data : nullptr},
                                 join(arrays, lanes_),
                                 numbers_.recipe,
                                 numbers_.real,
                                 numbers_.coefficients};
    backend.normalise(problem, scratch);
  }

 private:
  static void check_segments(const CheckedPattern& pattern, const CheckedView& source, int axis,
                             const SparseOptions& options) {
    if (ForeignGradient::is_asked_for(options)) {
      refuse(options.dense_grad ? "dense_grad" : "grad_pattern",
             "is set; the gradient of segments is shaped like their values");
    }
    if (pattern.keys().entries != source.shape[axis]) {
      refuse("index", "has shape " + to_string(pattern.entry_shape()) +
                          "; it must hold one id for each of the " +
                          std::to_string(source.shape[axis]) + " entries along dim");
    }
  }

  void choose_axis(const Pattern& given, const CheckedPattern& pattern, const CheckedView& source,
                   std::int64_t dim) {
    if (!given.coalesced) {
      refuse("pattern", "is not coalesced; pass it through coalesce, which sums its duplicates");
    }
    pattern.check_values(source);
    const int axis = pattern.resolve(dim);
    if (given.groups && pattern.resolve(given.groups->dim) != axis) {
      refuse("dim", "is " + std::to_string(dim) + "; the pattern was prepared for dim " +
                        std::to_string(given.groups->dim));
    }
    segments_ = pattern.segments_along(axis);
    if (axis >= pattern.indexed_axes() && !pattern.shape().empty()) {
      lane_axis_ = axis - pattern.indexed_axes();
    }
  }

  Problem numbers_;
  Keys keys_;      // of the whole pattern
  Keys segments_;  // with no coordinates, rows lie along `lane_axis_`, or the entries for -1
  int lane_axis_ = -1;
  const char* contents_name_ = nullptr;
  bool rises_ = false;
  bool is_empty_ = false;
  std::optional<Groups> groups_;
  PlacedArrays arrays_{};
  Dims lanes_;
  std::optional<ForeignGradient> foreign_;
};

}  // namespace

SparseCall softmax_call(Operation operation, const Pattern& pattern, const Arrays& arrays,
                        const SparseOptions& options) {
  return SoftmaxCall(operation, pattern, arrays, options);
}

}  // namespace softlight::sparse
