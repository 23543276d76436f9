// Turns a pack of every input into scores and gradients. Every option that acts on an element on
// its way in is here, and so works on every schedule.
#pragma once

#include "cuda/device/rows.cuh"
#include "cuda/device/shared_layout.hpp"

namespace softlight::cuda {

template <Plan plan, int count>
struct RawPacks {
  PackOf<plan, ops::source, count> source;
  PackOf<plan, ops::grad, count> grad;
  PackOf<plan, ops::bias, count> bias;
  PackOf<plan, ops::second_bias, count> second_bias;
  PackOf<plan, ops::mask, count> mask;
  PackOf<plan, ops::class_weight, count> class_weight;
  unsigned in_range;  // a bit for each element; none if the pack does not exist
};

/// A pack in the arithmetic's type. Only one that `stays` in registers keeps its weights.
template <class Real, int element_count, bool stays_in_registers, int first_sum = 0>
struct Group {
  static constexpr int count = element_count;
  static constexpr int sum = first_sum;  // the running sum that its first element goes to
  static constexpr bool stays = stays_in_registers;

  struct {
    Real value;
    Real grad;
    Real weight;
    Real cap_slope;
    Real class_weight;
  } at[count];
  unsigned included;  // a bit for each element
  unsigned draw;      // of a single element, where dropout's draws are staged

  /// Calls `exclude(index)` for each excluded element. Most packs have none, and skip the loop.
  template <class Exclude>
  SOFTLIGHT_INLINE void for_each_excluded(const Exclude& exclude) const {
    if (count > 1 && included == (1U << count) - 1) return;
    const unsigned bits = count > 1 ? ptx::pin(included) : included;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; ++index) {
      if ((bits >> index & 1U) == 0) exclude(index);
    }
  }
};

/// Within 3 ulp of 1, in a third of the instructions.
SOFTLIGHT_INLINE float quick_tanh(float value, float gain) {
  return ptx::fma(ptx::reciprocal(Math<float>::exp(value, 2 * gain) + 1), -2.0F, 1.0F);
}

/// Padding and excluded elements become values that add nothing to a row, so that the maths needs
/// no tests. From `rows` it reads only the gain and the softcap.
template <Plan plan, int count, bool stays, int sum, class WithNumbers>
SOFTLIGHT_INLINE void decode(Group<RealOf<plan>, count, stays, sum>& group,
                             const RawPacks<plan, count>& raw, const WithNumbers& rows) {
  using Real = RealOf<plan>;
  constexpr int lanes = plan.lanes();
  // No stored value gives -inf under every gain, so this addend turns scaled padding into -inf.
  [[maybe_unused]] const Real addend = raw.in_range != 0 ? Real{-0.0F} : -Math<Real>::infinity();
  group.included = raw.in_range;
  if (plan.capped && plan.has_range() && count > 1 && raw.in_range == 0) {  // spares the tanh
    SOFTLIGHT_UNROLL
    for (auto& element : group.at) element = {addend, 0, 0, 0, 0};
    return;
  }
  SOFTLIGHT_UNROLL
  for (int index = 0; index < count; ++index) {
    auto& [value, grad, weight, cap_slope, class_weight] = group.at[index];
    value = raw.source.get(index);
    grad = weight = cap_slope = 0;
    if constexpr (plan.recipe.reads_grad()) grad = raw.grad.get(index);
    class_weight = 1;
    if constexpr (plan.has(ops::class_weight)) class_weight = raw.class_weight.get(index);
    Real gain = rows.numbers(index % lanes).gain;
    if (plan.has(ops::temperature) && raw.in_range == 0) gain = 0;  // it may be NaN
    if constexpr (plan.capped) {
      Real bent;
      if constexpr (plan.quick_cap) {
        bent = quick_tanh(value, gain);
      } else {
        bent = ptx::tanh(value * gain);
      }
      value = ptx::fma(bent, rows.extras().softcap, addend);
      cap_slope = ptx::fma(-bent, bent, Real{1});
    } else if constexpr (plan.scaled) {
      value = ptx::fma(value, gain, addend);
    }
    if constexpr (plan.has(ops::bias)) value += raw.bias.get(index);
    if constexpr (plan.has(ops::second_bias)) value += raw.second_bias.get(index);
    if constexpr (plan.has(ops::mask)) {
      if (raw.mask.get(index) == 0) group.included &= ~(1U << index);
    }
  }
  if constexpr (plan.excludes()) {
    // What was not read is padding already.
    if (count > 1 ? raw.in_range == 0 : !plan.has(ops::mask)) return;
    group.for_each_excluded([&](int index) SOFTLIGHT_LAMBDA {
      group.at[index].value = RowOf<plan>::padding();
      group.at[index].grad = 0;
    });
  }
}

/// A cursor for each input, all at one position.
template <Plan plan, class Access>
class InputCursors {
 public:
  SOFTLIGHT_INLINE InputCursors(const Access& access, const Rows<plan>& rows, Index position)
      : rows_(rows),
        source_(access.template at<ops::source>(position)),
        grad_(cursor_if<reads_grad, ops::grad>(access, position)),
        out_(cursor_if<plan.accumulate, ops::out>(access, position)),
        bias_(cursor_if<plan.has(ops::bias), ops::bias>(access, position)),
        second_bias_(cursor_if<plan.has(ops::second_bias), ops::second_bias>(access, position)),
        mask_(cursor_if<plan.has(ops::mask), ops::mask>(access, position)),
        class_weight_(cursor_if<plan.has(ops::class_weight), ops::class_weight>(access, position)),
        keep_(cursor_if<drops_grad, ops::keep>(access, position)) {
    using Integer = IntegerOf<plan>;
    constexpr Integer far = 1 << 30;  // beyond any tile
    const auto here = static_cast<Integer>(position);
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      begin_[lane] = static_cast<int>(clamp<Integer>(rows.range(lane).begin - here, 0, far));
      end_[lane] = static_cast<int>(clamp<Integer>(rows.range(lane).end - here, 0, far));
    }
  }

  /// A bit for each of a thread's single elements that is in range, and under `left`.
  [[nodiscard]] SOFTLIGHT_INLINE unsigned singles_in_range(int left) const {
    const auto before = [](int bound) {
      constexpr int step = plan.step();
      constexpr int tile = plan.tile();
      return static_cast<unsigned>((1ULL << (clamp(bound, 0, tile) + step - 1U) / step) - 1);
    };
    return rows_.are_read() ? before(lesser(end_[0], left)) & ~before(begin_[0]) : 0;
  }

  /// A pack with no element in range is not read.
  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE RawPacks<plan, count> fetch(int offset, bool exists) const {
    return fetch<count>(offset, exists, exists && rows_.are_read() ? in_range<count>(offset) : 0U);
  }

  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE RawPacks<plan, count> fetch(int offset, bool exists,
                                                             unsigned in_range) const {
    constexpr bool pads_with_zero = plan.scaled || plan.capped || RowOf<plan>::pads_with_zero;
    RawPacks<plan, count> raw{};
    raw.in_range = in_range;
    const bool wanted = raw.in_range != 0;
    raw.source = source_.template load<count>(offset, wanted, raw.source.filled(!pads_with_zero));
    if constexpr (reads_grad) raw.grad = grad_.template load<count>(offset, wanted);
    if constexpr (plan.has(ops::bias)) raw.bias = bias_.template load<count>(offset, wanted);
    if constexpr (plan.has(ops::second_bias))
      raw.second_bias = second_bias_.template load<count>(offset, wanted);
    if constexpr (plan.has(ops::mask)) raw.mask = mask_.template load<count>(offset, wanted);
    if constexpr (plan.has(ops::class_weight))
      raw.class_weight = class_weight_.template load<count>(offset, wanted);
    if (exists) expect_accumulation(offset);
    return raw;
  }

  template <int count>
  SOFTLIGHT_INLINE void finish_fetch(Group<RealOf<plan>, count, true>& group,
                                     const RawPacks<plan, count>& raw,
                                     [[maybe_unused]] int offset) const {
    decode(group, raw, rows_);
    if constexpr (drops_grad) {
      if constexpr (plan.stages_draws()) group.draw = draw_at(keep_, offset);
      const auto kept = rows_.kept(group, keep_, offset, raw.in_range != 0);
      SOFTLIGHT_UNROLL
      for (int index = 0; index < count; ++index) {
        auto& grad = group.at[index].grad;
        grad = kept.lane[index] ? grad * rows_.extras().keep_scale : 0;
      }
    }
  }

  SOFTLIGHT_INLINE void park(SharedAddress place, int offset) const {
    constexpr int grad_buffer = SharedLayout(plan).buffer[ops::grad];
    source_.park(place, offset);
    if constexpr (reads_grad) grad_.park(place + grad_buffer, offset);
    expect_accumulation(offset);
  }

 private:
  static constexpr int lanes = plan.lanes();
  static constexpr bool reads_grad = plan.recipe.reads_grad();
  static constexpr bool drops_grad = reads_grad && plan.has(ops::keep);

  template <ops::Operand operand, bool used = plan.has(operand)>
  using CursorOf = CursorIf<used, operand, Access>;

  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE unsigned in_range([[maybe_unused]] int offset) const {
    if constexpr (!plan.has_range()) {
      return (1U << count) - 1;
    } else if constexpr (lanes == 1 && count > 1) {
      const auto before = [offset](int bound) {
        return (1U << clamp(bound - offset, 0, count)) - 1;
      };
      return before(end_[0]) & ~before(begin_[0]);
    } else {
      unsigned bits = 0;
      SOFTLIGHT_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        if (offset >= begin_[lane] && offset < end_[lane]) bits |= 1U << lane;
      }
      return bits;
    }
  }

  /// Prefetches the old output. It is read between stores, where nothing would hide the latency.
  SOFTLIGHT_INLINE void expect_accumulation([[maybe_unused]] int offset) const {
    if constexpr (plan.accumulate) out_.prefetch(offset);
  }

  const Rows<plan>& rows_;
  CursorOf<ops::source> source_;
  CursorOf<ops::grad, reads_grad> grad_;
  CursorOf<ops::out, plan.accumulate> out_;
  CursorOf<ops::bias> bias_;
  CursorOf<ops::second_bias> second_bias_;
  CursorOf<ops::mask> mask_;
  CursorOf<ops::class_weight> class_weight_;
  CursorOf<ops::keep, drops_grad> keep_;
  int begin_[lanes];  // of the range, as offsets
  int end_[lanes];
};

}  // namespace softlight::cuda
