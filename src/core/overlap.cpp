#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "core/dtype.hpp"

namespace softlight {
namespace {

using Wide = __int128_t;

Wide gcd(Wide left, Wide right) { return right == 0 ? left : gcd(right, left % right); }

/// Decides whether a sum of terms step * k, each with 0 <= k <= most, can hit a target.
class BoundedSum {
 public:
  void add(Wide step, Wide most) {
    if (step == 0 || most == 0) return;
    const auto place = std::ranges::find_if(terms_, [&](const Term& t) { return t.step <= step; });
    if (place != terms_.end() && place->step == step) {
      place->most += most;
    } else {
      terms_.insert(place, {step, most, 0, 0});
    }
  }

  /// Also true when the search runs out of steps.
  bool may_reach(Wide target) {
    Wide reach = 0;
    Wide divisor = 0;
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term) {
      term->later_reach = reach;
      reach += term->step * term->most;
      term->divisor = divisor = gcd(term->step, divisor);
    }
    return target >= 0 && search(0, target);
  }

 private:
  struct Term {
    Wide step, most;
    Wide later_reach;  // the most that the smaller terms add up to
    Wide divisor;      // divides this step and every smaller one
  };

  bool search(std::size_t index, Wide target) {
    if (index == terms_.size()) return target == 0;
    const Term& term = terms_[index];
    if (target % term.divisor != 0) return false;
    for (Wide k = std::min(term.most, target / term.step);
         k >= 0 && target - k * term.step <= term.later_reach; --k) {
      if (--steps_left_ < 0 || search(index + 1, target - k * term.step)) return true;
    }
    return false;
  }

  std::vector<Term> terms_;  // largest step first
  int steps_left_ = 1 << 18;
};

/// True when each stride steps over everything that the smaller ones reach, as in any slice or
/// transpose of a dense array.
bool is_nested(const CheckedView& view) {
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t step = std::abs(view.strides[axis]);
    std::int64_t inner_reach = 0;
    for (int other = 0; other < view.shape.size(); ++other) {
      const std::int64_t other_step = std::abs(view.strides[other]);
      if (other != axis && other_step <= step) inner_reach += other_step * (view.shape[other] - 1);
    }
    if (inner_reach >= step) return false;
  }
  return true;
}

/// Two indices meet if their difference d has sum(stride * d) = 0. Take `first` as the first axis
/// on which they differ, with d >= 1 there; on later axes d has either sign.
bool may_overlap_itself(const CheckedView& view) {
  for (int first = 0; first < view.shape.size(); ++first) {
    if (view.shape[first] == 1) continue;
    BoundedSum sum;
    Wide target = -Wide{std::abs(view.strides[first])};
    sum.add(-target, view.shape[first] - 2);
    for (int axis = first + 1; axis < view.shape.size(); ++axis) {
      const Wide step = std::abs(view.strides[axis]);
      sum.add(step, Wide{2} * (view.shape[axis] - 1));
      target += step * (view.shape[axis] - 1);
    }
    if (sum.may_reach(target)) return true;
  }
  return false;
}

Wide address(const CheckedView& view) { return reinterpret_cast<std::uintptr_t>(view.data); }

/// Counts up from the first byte of `left` and down from the last byte of `right`.
bool may_overlap(const CheckedView& left, const CheckedView& right) {
  const Wide distance = (address(right) + right.end_byte - 1) - (address(left) + left.first_byte);
  if (distance < 0 || address(left) + left.end_byte <= address(right) + right.first_byte) {
    return false;
  }
  BoundedSum sum;
  for (const CheckedView* view : {&left, &right}) {
    const int bytes = size_of(view->dtype);
    for (int axis = 0; axis < view->shape.size(); ++axis) {
      sum.add(Wide{std::abs(view->strides[axis])} * bytes, view->shape[axis] - 1);
    }
  }
  // Try each byte offset within the elements separately, to keep the steps' common divisor large.
  for (int slack = 0; slack <= size_of(left.dtype) + size_of(right.dtype) - 2; ++slack) {
    if (sum.may_reach(distance - slack)) return true;
  }
  return false;
}

}  // namespace

void check_no_self_overlap(const CheckedView& output) {
  if (output.empty || is_nested(output) || !may_overlap_itself(output)) return;
  const Dims strides(std::span(output.strides.data(), output.shape.size()));
  throw Error(ErrorKind::value, output.name + (" has shape " + to_string(output.shape)) +
                                    " and strides " + to_string(strides) +
                                    ", so its elements overlap; each needs its own address");
}

void check_no_overlap(const CheckedView& output, const CheckedView& other, bool may_be_same) {
  if (output.empty || other.empty) return;
  const bool same =
      output.data == other.data && output.dtype == other.dtype && output.strides == other.strides;
  if ((may_be_same && same) || !may_overlap(output, other)) return;
  throw Error(ErrorKind::value,
              std::string(output.name) + " overlaps " + other.name + "; it must be separate" +
                  (may_be_same ? ", or that very array with the same dtype and strides" : ""));
}

}  // namespace softlight
