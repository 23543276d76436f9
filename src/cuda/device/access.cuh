// Where the elements of a thread's rows lie in global memory, and how a pack of them moves.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"

namespace softlight::cuda {

/// The offset in elements of item `index` of the `count` axes from `axes` on.
template <int count>
SOFTLIGHT_INLINE Index offset_of(Index index, const AxisArguments* axes, ops::Operand operand) {
  Index offset = 0;
  SOFTLIGHT_UNROLL
  for (int axis = 0; axis < count - 1; ++axis) {
    const Index outer = divide(index, axes[axis].divider);
    offset += (index - outer * axes[axis].size) * axes[axis].stride[operand];
    index = outer;
  }
  return offset + index * axes[count - 1].stride[operand];
}

/// One operand, seen from one position of a thread's row. Offsets count positions from there.
template <Plan plan, ops::Operand operand>
class GlobalCursor {
 public:
  SOFTLIGHT_INLINE GlobalCursor(const ArgumentsOf<plan>& arguments, char* row_start, Index position)
      : axes_(arguments.axes),
        position_(position),
        origin_(ptx::pin(row_start + (is_linear ? position * stride() : 0))) {}

  /// Of element `index` of the pack at `offset`.
  [[nodiscard]] SOFTLIGHT_INLINE char* address(int offset, int index = 0) const {
    constexpr bool columns = plan.schedule == Schedule::columns;
    char* origin = origin_ + (columns ? index * axes_[plan.row_axes].stride[operand] * size : 0);
    const Index along = Index{offset} + (columns ? 0 : index);
    if constexpr (is_linear) return origin + along * stride();
    // Pinned, or the quotients of every load would sit in registers until its store.
    return origin + offset_of<plan.row_axes>(ptx::pin(position_) + along, axes_, operand) * size;
  }

  /// Unless `wanted`, it returns `fallback`.
  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE PackOf<plan, operand, count> load(
      int offset, bool wanted = true, PackOf<plan, operand, count> fallback = {}) const {
    if constexpr (is_packed) {
      return {load_words(address(offset), wanted, fallback.words)};
    } else {
      const Words<size> one = fallback.element(0);
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        fallback.set_element(index, ptx::load(address(offset, index), wanted, one));
      }
      return fallback;
    }
  }

  /// Starts a pack on its way to shared memory.
  SOFTLIGHT_INLINE void park(SharedAddress to, int offset) const {
    if constexpr (is_packed) {
      ptx::copy_async<size * plan.vector>(to, address(offset));
    } else {
      ptx::store(to, load<plan.vector>(offset).words);
    }
  }

  SOFTLIGHT_INLINE void prefetch(int offset) const { ptx::prefetch(address(offset)); }

  template <int count>
  SOFTLIGHT_INLINE void store(int offset, const PackOf<plan, operand, count>& pack) const {
    if constexpr (is_packed) {
      store_words(address(offset), pack.words);
    } else {
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        ptx::store(address(offset, index), pack.element(index));
      }
    }
  }

 private:
  static constexpr int size = size_of(plan.type[operand]);
  static constexpr bool is_packed = plan.packed[operand];
  static constexpr bool is_linear = plan.row_axes == 1;

  /// In bytes, along a row of one axis.
  [[nodiscard]] SOFTLIGHT_INLINE Index stride() const {
    constexpr bool is_unit = is_packed && plan.schedule != Schedule::columns;
    return (is_unit ? 1 : axes_[0].stride[operand]) * size;
  }

  const AxisArguments* axes_;
  Index position_;
  char* origin_;
};

struct NoCursor {};

/// `access.at<operand>(position)`, in a plan that uses it.
template <bool used, ops::Operand operand, class Access>
SOFTLIGHT_INLINE auto cursor_if(const Access& access, [[maybe_unused]] Index position) {
  if constexpr (used) {
    return access.template at<operand>(position);
  } else {
    return NoCursor{};
  }
}

template <bool used, ops::Operand operand, class Access>
using CursorIf = decltype(cursor_if<used, operand>(*static_cast<const Access*>(nullptr), 0));

template <Plan plan>
class GlobalAccess {
 public:
  using Real = RealOf<plan>;

  /// For columns, `row` is the first of a pack of rows.
  SOFTLIGHT_INLINE GlobalAccess(const ArgumentsOf<plan>& arguments, Index row, int turn = 0)
      : arguments_(arguments), row_(row), turn_(turn) {}

  [[nodiscard]] SOFTLIGHT_INLINE const ArgumentsOf<plan>& arguments() const { return arguments_; }
  [[nodiscard]] SOFTLIGHT_INLINE bool exists() const { return row_ < arguments_.rows; }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE GlobalCursor<plan, operand> at(Index position) const {
    return {arguments_, start<operand>(), position};
  }

  /// A per-row input, or `usual` if the call has none. Some have more numbers, `place` further on.
  template <ops::Operand operand, class Value>
  [[nodiscard]] SOFTLIGHT_INLINE Value row_value(int lane, Value usual, Index place = 0) const {
    if constexpr (plan.has(operand)) {
      return static_cast<Value>(
          load_one<plan.type[operand]>(start<operand>(lane), place, exists()));
    }
    return usual;
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void store_row_value(int lane, Real value, Index place = 0) const {
    if (exists()) store_one<plan.type[operand]>(start<operand>(lane), place, value);
  }

  /// A pack of rows never crosses the end of the fastest batch axis.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE char* start(int lane = 0) const {
    constexpr int size = size_of(plan.type[operand]);
    const AxisArguments* axes = arguments_.axes + plan.row_axes;
    Index offset = offset_of<plan.batch_axes>(row_, axes, operand) + lane * axes[0].stride[operand];
    if constexpr (plan.turning) offset += turn_ * axes[plan.batch_axes].stride[operand];
    return static_cast<char*>(arguments_.data[operand]) + offset * size;
  }

 private:
  const ArgumentsOf<plan>& arguments_;
  Index row_;
  int turn_;
};

}  // namespace softlight::cuda
