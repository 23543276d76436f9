// A thread's rows (one, or a pack of them for columns), with all that is set row by row.
#pragma once

#include "core/maths/temperature.hpp"
#include "cuda/device/dropout.cuh"

namespace softlight::cuda {

/// The positions of a row that its length and the band include: from `begin` to before `end`.
/// Both are from 0 to the width.
template <class Integer>
struct Range {
  Integer begin;
  Integer end;
};

template <Plan plan>
class Rows : public GlobalAccess<plan> {
 public:
  using Real = RealOf<plan>;
  using Integer = IntegerOf<plan>;
  using Coefficients = ops::Coefficients<Real>;

  SOFTLIGHT_INLINE Rows(const ArgumentsOf<plan>& arguments, Index row, int turn = 0)
      : Rows(GlobalAccess<plan>(arguments, row, turn)) {}

  SOFTLIGHT_INLINE explicit Rows(const GlobalAccess<plan>& access)
      : GlobalAccess<plan>(access),
        generator_(access.arguments().dropout,
                   draws && access.arguments().dropout.data != nullptr) {
    const ArgumentsOf<plan>& arguments = access.arguments();
    if constexpr (draws) generator_.pin_keys();
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      numbers_[lane] = load_numbers(lane);
      Range<Index> range{0, this->template row_value<ops::lengths>(lane, arguments.width)};
      if constexpr (plan.has(ops::lengths) && plan.recipe.stage != ops::Stage::whole) {
        range.end = greater<Index>(range.end, 0) - arguments.start;
      }
      if constexpr (plan.has(ops::query)) {
        const auto query = reinterpret_cast<Index>(this->template start<ops::query>(lane));
        range = {query + arguments.lower, lesser(range.end, query + arguments.upper)};
      }
      ranges_[lane] = {static_cast<Integer>(clamp<Index>(range.begin, 0, arguments.width)),
                       static_cast<Integer>(clamp<Index>(range.end, 0, arguments.width))};
    }
    if constexpr (plan.skips_rows()) {
      are_read_ = false;
      SOFTLIGHT_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        const bool kept = is_kept(lane);
        are_read_ = are_read_ || (is_wanted(lane) && kept);
      }
    }
  }

  /// False if a loss has no use for any of these rows.
  [[nodiscard]] SOFTLIGHT_INLINE bool are_read() const { return are_read_; }

  /// Whether `row_mask` keeps the row.
  [[nodiscard]] SOFTLIGHT_INLINE bool is_kept(int lane) const {
    return this->template row_value<ops::row_mask>(lane, 1U) != 0;
  }

  /// The position in this shard of a row's pick. It may be any number.
  [[nodiscard]] SOFTLIGHT_INLINE unsigned long long pick_position(int lane, Index pick) const {
    return static_cast<unsigned long long>(class_of(lane, pick)) - this->arguments().start;
  }

  /// `lane` must be known when the kernel is compiled; `load_numbers` takes any.
  [[nodiscard]] SOFTLIGHT_INLINE const Coefficients& numbers(int lane) const {
    return numbers_[lane];
  }

  [[nodiscard]] SOFTLIGHT_INLINE Coefficients load_numbers([[maybe_unused]] int lane) const {
    const Coefficients& shared = numbers_of<Real>(this->arguments()).coefficients;
    if constexpr (plan.has(ops::temperature)) {
      constexpr bool may_be_greedy = plan.recipe.may_be_greedy();
      const Real temperature = this->template row_value<ops::temperature>(lane, Real{1});
      return ops::at_temperature<Math<Real>>(shared, temperature, may_be_greedy);
    }
    return shared;
  }

  [[nodiscard]] SOFTLIGHT_INLINE const ops::Extras<Real>& extras() const {
    return numbers_of<Real>(this->arguments()).extras;
  }
  [[nodiscard]] SOFTLIGHT_INLINE const Range<Integer>& range(int lane) const {
    return ranges_[lane];
  }

  /// Which elements of a group dropout keeps.
  template <class Group, class Cursor>
  [[nodiscard]] SOFTLIGHT_INLINE PerLane<bool, Group::count> kept(const Group& group,
                                                                  const Cursor& keep, int offset,
                                                                  bool exists) const {
    const DropoutArguments& dropout = this->arguments().dropout;
    if constexpr (plan.stages_draws()) {
      return {{group.draw >= dropout.threshold}};
    } else {
      return kept_elements<plan, Group::count>(keep, offset, exists, generator_, dropout);
    }
  }

 private:
  static constexpr int lanes = plan.lanes();
  static constexpr bool draws = plan.draws() && !plan.is_staged(ops::keep);

  [[nodiscard]] SOFTLIGHT_INLINE Index class_of(int lane, Index pick) const {
    const Index place = pick * this->arguments().picks.stride;
    return this->template row_value<ops::classes>(lane, Index{0}, place);
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool is_wanted(int lane) const {
    if constexpr (plan.recipe.formula == ops::Formula::loss_grad && !plan.recipe.ends_rows) {
      return this->template row_value<ops::record>(lane, Real{0}, ops::loss_factor_count - 1) == 1;
    }
    const ops::Picks& picks = this->arguments().picks;
    if constexpr (plan.recipe.ends_rows && plan.has(ops::classes)) {
      // With no branch, the row's other numbers need not wait for this one.
      const Index given = load_one<plan.type[ops::classes]>(
          this->template start<ops::classes>(lane), 0, picks.skips_ignored && this->exists());
      return given != picks.ignore_index || !picks.skips_ignored;
    }
    if (!picks.skips_ignored) return true;
    SOFTLIGHT_UNROLL_BY(1)
    for (Index pick = 0; pick < picks.count; ++pick) {
      if (class_of(lane, pick) != picks.ignore_index) return true;
    }
    return false;
  }

  bool are_read_ = true;
  Generator generator_;
  Coefficients numbers_[lanes];
  Range<Integer> ranges_[lanes];
};

}  // namespace softlight::cuda
