// Cuts a row into whole packs (its body) and the odd elements at its two ends.
#pragma once

#include "cuda/device/passes.cuh"

namespace softlight::cuda {

template <Plan plan>
class RowBody {
 public:
  SOFTLIGHT_INLINE RowBody(const GlobalAccess<plan>& access, Index width)
      : width_(access.exists() ? width : 0), length_(width_) {
    if constexpr (plan.ragged) {
      constexpr ops::Operand lead = plan.recipe.writes_elements() ? ops::out : ops::source;
      constexpr int size = size_of(plan.type[lead]);
      // The body starts on a cache line if the team has enough threads for so long a head. Each
      // warp then accesses whole lines.
      constexpr unsigned alignment =
          greater<int>(plan.vector, lesser(128 / size, plan.members / 2));
      const auto address = reinterpret_cast<unsigned long long>(access.template start<lead>());
      head_ = lesser<Index>(width_, (0U - static_cast<unsigned>(address) / size) % alignment);
      length_ = (width_ - head_) & -Index{plan.vector};
    }
  }

  /// This thread's share of the `count` positions of the body from `begin` on. The odd elements go
  /// with the start of the body.
  [[nodiscard]] SOFTLIGHT_INLINE FragmentBounds bounds(Index begin, int count) const {
    constexpr int pack_positions = plan.pack_positions();
    const int member = Team<plan>::member();
    const int offset = member * pack_positions;
    const auto present = static_cast<int>(greater<Index>(0, lesser<Index>(count, length_ - begin)));
    FragmentBounds bounds{head_ + begin + offset, present - offset};
    if constexpr (plan.ragged) {
      bounds.edge = member < head_ ? member : member + length_;
      bounds.has_edge = begin == 0 && bounds.edge < width_;
    }
    return bounds;
  }

 private:
  Index width_;
  Index length_;
  Index head_ = 0;
};

}  // namespace softlight::cuda
