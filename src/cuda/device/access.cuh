// Where the elements of a thread's rows lie in global memory, and how a pack of them moves.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"

namespace softlight::cuda {

/// The bytes that `steps` along an axis move an operand by.
template <Plan plan, ops::Operand operand>
SOFTLIGHT_INLINE Index bytes_along(const AxisArguments& axis, IntegerOf<plan> steps) {
  constexpr int size = size_of(plan.type[operand]);
  const IntegerOf<plan> stride = static_cast<IntegerOf<plan>>(axis.stride[operand]) * size;
  // The compiler would see through a bare cast, and multiply all 64 bits.
  if constexpr (plan.narrow && size == 1) return ptx::multiply_signed(steps, stride);
  return Index{steps} * stride;
}

/// The offset in bytes of item `index` of the `count` axes from `axes` on.
template <Plan plan, ops::Operand operand, int count>
SOFTLIGHT_INLINE Index offset_of(IntegerOf<plan> index, const AxisArguments* axes) {
  using Integer = IntegerOf<plan>;
  Index offset = 0;
  SOFTLIGHT_UNROLL
  for (int axis = 0; axis < count - 1; ++axis) {
    const Integer outer = divide(index, axes[axis].divider);
    offset += bytes_along<plan, operand>(axes[axis],
                                         index - outer * static_cast<Integer>(axes[axis].size));
    index = outer;
  }
  return offset + bytes_along<plan, operand>(axes[count - 1], index);
}

/// One operand, seen from one position of a thread's row. Offsets count positions from there.
template <Plan plan, ops::Operand operand>
class GlobalCursor {
 public:
  using Integer = IntegerOf<plan>;

  SOFTLIGHT_INLINE GlobalCursor(const ArgumentsOf<plan>& arguments, char* row_start, Index position)
      : axes_(arguments.axes),
        position_(static_cast<Integer>(position)),
        origin_(ptx::pin(row_start + (is_linear ? along(position_) : first_line()))),
        pitch_(plan.by_lines ? bytes_along<plan, operand>(axes_[1], arguments.lines) : 0) {}

  /// The address of element `index` of the pack at `offset`.
  [[nodiscard]] SOFTLIGHT_INLINE char* address(int offset, int index = 0) const {
    constexpr bool columns = plan.schedule == Schedule::columns;
    char* origin = origin_ + (columns ? bytes_along<plan, operand>(axes_[row_axes], index) : 0);
    const int steps = offset + (columns ? 0 : index);
    if constexpr (is_linear) return origin + along(steps);
    constexpr unsigned step = plan.step();
    if constexpr (plan.by_lines) return origin + offset / step * pitch_ + along(index);
    // Pinned, or the quotients of every load would sit in registers until its store.
    return origin + offset_of<plan, operand, row_axes>(ptx::pin(position_) + steps, axes_);
  }

  /// Unless `wanted`, it returns `fallback`.
  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE PackOf<plan, operand, count> load(
      int offset, bool wanted = true, PackOf<plan, operand, count> fallback = {}) const {
    if constexpr (is_packed) {
      return {load_words(address(offset), wanted, fallback.words)};
    } else {
      const Words<size> absent = fallback.element(0);
      Words<size> one = absent;
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        if (index == 0 || !is_repeated) one = ptx::load(address(offset, index), wanted, absent);
        fallback.set_element(index, one);
      }
      return fallback;
    }
  }

  /// Starts to copy a pack to shared memory.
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
  static constexpr bool is_repeated = plan.repeated[operand];
  static constexpr int row_axes = plan.row_axes;
  static constexpr bool is_linear = row_axes == 1;

  /// The bytes in `steps` along the fastest row axis.
  [[nodiscard]] SOFTLIGHT_INLINE Index along(Integer steps) const {
    constexpr bool is_unit = is_packed && plan.schedule != Schedule::columns;
    return is_unit ? Index{steps} * size : bytes_along<plan, operand>(axes_[0], steps);
  }

  [[nodiscard]] SOFTLIGHT_INLINE Index first_line() const {
    return plan.by_lines ? offset_of<plan, operand, row_axes>(position_, axes_) : 0;
  }

  const AxisArguments* axes_;
  Integer position_;
  char* origin_;
  Index pitch_;  // from one pack to the next, by lines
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

  /// One row of a pack of rows.
  template <Plan packed>
  SOFTLIGHT_INLINE GlobalAccess(const GlobalAccess<packed>& rows, int lane)
      : arguments_(rows.arguments_), row_(rows.row_), turn_(rows.turn_), lane_(lane) {}

  [[nodiscard]] SOFTLIGHT_INLINE const ArgumentsOf<plan>& arguments() const { return arguments_; }
  [[nodiscard]] SOFTLIGHT_INLINE bool exists() const { return row_ < arguments_.rows; }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE GlobalCursor<plan, operand> at(Index position) const {
    return {arguments_, start<operand>(), position};
  }

  /// A per-row input, or `usual` if the call has none. `place` selects among several numbers of one
  /// row.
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
    constexpr int batch_axes = plan.batch_axes;
    const AxisArguments* axes = arguments_.axes + plan.row_axes;
    Index offset = offset_of<plan, operand, batch_axes>(static_cast<IntegerOf<plan>>(row_), axes) +
                   bytes_along<plan, operand>(axes[0], lane_ + lane);
    if constexpr (plan.turning) offset += bytes_along<plan, operand>(axes[batch_axes], turn_);
    return static_cast<char*>(arguments_.data[operand]) + offset;
  }

 private:
  template <Plan>
  friend class GlobalAccess;

  const ArgumentsOf<plan>& arguments_;
  Index row_;
  int turn_;
  int lane_ = 0;
};

}  // namespace softlight::cuda
