// How a thread finds its lane of the values, reads an element and works out its result.
#pragma once

#include "families/sparse/device/basics.cuh"

namespace softlight::cuda::segmented {

/// Where a thread stands in the grid.
template <Plan plan>
struct Seat {
  int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  int member = static_cast<unsigned>(thread) / plan.across();
  int lane = static_cast<unsigned>(thread) % plan.across();
  SharedAddress shared = ptx::pin(ptx::shared_base());
  Index tile;
  Index bundle;

  template <class Arguments>
  SOFTLIGHT_INLINE Seat(Index block, const Arguments& arguments)
      : tile(divide(block, arguments.by_bundles)), bundle(block - tile * arguments.bundles) {}
};

/// A seat, and its lane of each operand.
template <Plan plan>
struct Lane : Seat<plan> {
  const ValueArguments& values;
  char* bundle_start[ops::main_operand_count];
  bool live;  // false if the thread has no lane

  SOFTLIGHT_INLINE Lane(Index block, const ValueArguments& values)
      : Seat<plan>(block, values), values(values) {
    SOFTLIGHT_UNROLL
    for (int operand = 0; operand < ops::main_operand_count; ++operand) {
      bundle_start[operand] = values.data[operand];
    }
    Index rest = this->bundle;
    Index first_lane = 0;
    SOFTLIGHT_UNROLL_BY(1)
    for (int index = 0; index < values.axis_count && rest != 0; ++index) {
      const LaneAxis& axis = values.axes[index];
      const Index slower = divide(rest, axis.divider);
      const Index position = rest - slower * axis.size;
      SOFTLIGHT_UNROLL
      for (int operand = 0; operand < ops::main_operand_count; ++operand) {
        bundle_start[operand] += position * axis.stride[operand];
      }
      if (index == 0) first_lane = position * plan.width;
      rest = slower;
    }
    live = this->lane < plan.width && this->member < plan.members() &&
           (plan.width == 1 || first_lane + this->lane < values.neighbours);
  }

  [[nodiscard]] SOFTLIGHT_INLINE char* at(ops::Operand operand, Index entry) const {
    return bundle_start[operand] + this->lane * values.lane_stride[operand] +
           entry * values.entry_stride[operand];
  }
};

/// A thread's way through one array, when the members take its entries in turn.
template <Plan plan>
struct Walk {
  char* address;
  Index stride;

  SOFTLIGHT_INLINE char* next() {
    char* const current = address;
    address = ptx::pin(address + plan.members() * stride);
    return current;
  }
};

/// The inputs of one element, as they are stored.
template <Plan plan>
class Element {
 public:
  using Real = RealOf<plan>;

  SOFTLIGHT_INLINE void load(const char* source, const char* grad, bool wanted) {
    source_ = ptx::load_once<size_of(source_type)>(source, wanted);
    if constexpr (plan.has(ops::grad)) {
      grad_ = ptx::load_once<size_of(grad_type)>(grad, wanted);
    }
  }

  /// A score, or a saved y.
  [[nodiscard]] SOFTLIGHT_INLINE Real value(const ops::Coefficients<Real>& numbers) const {
    const Real source = widened<source_type, Real>(source_);
    return plan.recipe.reads_scores() ? source * numbers.gain : source;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real grad() const {
    return plan.has(ops::grad) ? widened<grad_type, Real>(grad_) : 0;
  }

 private:
  static constexpr Type source_type = plan.type[ops::source];
  static constexpr Type grad_type = plan.has(ops::grad) ? plan.type[ops::grad] : Type::f32;

  Words<size_of(source_type)> source_;
  Words<size_of(grad_type)> grad_ = {};
};

/// ops::Row for a segment, which has no sink. The result of a sum is the segment's total.
template <Plan plan>
struct Outcome {
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;
  static constexpr bool sums = plan.recipe.formula == ops::Formula::sum;

  typename Row::Finish finish;

  static SOFTLIGHT_INLINE Outcome of(const ops::State<Real>& state,
                                     const ops::Coefficients<Real>& numbers) {
    if constexpr (sums) return {{0, 0, 0, state.sum}};
    return {Row::finish(Row::settle(state, numbers), state.max, 0, numbers)};
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real result(Real value, Real grad,
                                             const ops::Coefficients<Real>& numbers) const {
    if constexpr (sums) return finish.total;
    return Row::result(finish, value, grad, numbers);
  }
};

}  // namespace softlight::cuda::segmented
