// How the sparse kernels reach single numbers, and the lanes of their entries.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"
#include "sparse/device/arguments.hpp"
#include "sparse/device/plan.hpp"

namespace softlight::cuda::segmented {

using Wide = unsigned long long;

template <Plan plan>
using RealOf = typename Arithmetic<plan.real>::Real;

template <Plan plan>
using RowOf = ops::Row<Math<RealOf<plan>>, plan.recipe>;

template <int bytes>
struct Unsigned {
  using Word = unsigned;
};

template <>
struct Unsigned<8> {
  using Word = Wide;
};

template <Type type>
using WordOf = typename Unsigned<size_of(type)>::Word;

template <class To, class From>
SOFTLIGHT_INLINE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  ptx::copy_bytes<sizeof(To)>(&to, &from);
  return to;
}

/// Any value of 4, 8 or 16 bytes; all zeros unless `wanted`.
template <class Value, class Address>
SOFTLIGHT_INLINE Value read(Address address, bool wanted = true) {
  return same_bits<Value>(ptx::load<sizeof(Value)>(address, wanted));
}

template <class Value, class Address>
SOFTLIGHT_INLINE void write(Address address, const Value& value) {
  ptx::store(address, same_bits<Words<sizeof(Value)>>(value));
}

template <Type type, class Real>
SOFTLIGHT_INLINE Real widened(const Words<size_of(type)>& words) {
  return Pack<type, 1>{words}.get(0);
}

template <Type type, class Real>
SOFTLIGHT_INLINE Words<size_of(type)> rounded(Real value) {
  const Real values[1] = {value};
  return Pack<type, 1>::rounded(values).words;
}

/// Whether 0 <= position < size.
SOFTLIGHT_INLINE bool within(Index position, Index size) {
  return static_cast<Wide>(position) < static_cast<Wide>(size);
}

/// Bits 0 to before `count`, which may be anything.
SOFTLIGHT_INLINE unsigned low_bits(Index count) {
  return count >= 32 ? ~0U : (1U << greater<Index>(count, 0)) - 1U;
}

/// Calls `use` for each of the low `count` bits that is set. Pinned, the mask becomes predicates
/// seven at a time; otherwise the compiler keeps them from one use to the next, and one by one.
template <int count, bool falling = false, class Use>
SOFTLIGHT_INLINE void for_each_bit(unsigned mask, const Use& use) {
  mask = ptx::pin(mask);
  SOFTLIGHT_UNROLL
  for (int turn = 0; turn < count; ++turn) {
    const int index = falling ? count - 1 - turn : turn;
    if ((mask & (1U << index)) != 0) use(index);
  }
}

/// The entry at a sorted position. An order may have come back from the caller, so check it.
template <Type order>
SOFTLIGHT_INLINE Index entry_at(const char* data, Index position, bool wanted = true) {
  if constexpr (order == Type::absent) {
    return position;
  } else {
    return static_cast<Index>(read<WordOf<order>>(data + position * size_of(order), wanted));
  }
}

/// A call is a chain of short kernels, so each is launched while the one before still runs.
template <auto body, class Arguments>
SOFTLIGHT_INLINE void in_turn(const Arguments& arguments) {
  ptx::await_earlier_kernels();
  ptx::let_later_kernels_start();
  body(arguments);
}

template <class Arguments>
SOFTLIGHT_INLINE Index block_of(const Arguments& arguments) {
  return arguments.first_block + ptx::block_index();
}

/// For kernels that give each thread one item.
template <Plan plan, class Arguments>
SOFTLIGHT_INLINE Index item_of(const Arguments& arguments) {
  return block_of(arguments) * plan.threads() + ptx::thread_index<plan.threads()>();
}

template <class Real, class Arguments>
SOFTLIGHT_INLINE const ops::Coefficients<Real>& coefficients_of(const Arguments& arguments) {
  if constexpr (sizeof(Real) == 4) {
    return arguments.narrow;
  } else {
    return arguments.wide;
  }
}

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
  bool live;  // or else the thread has no lane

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
