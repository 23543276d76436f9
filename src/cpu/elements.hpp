// The options that act on single elements. They are applied to a tile on its way in and on its way
// out, so the kernels between see only scores.
#pragma once

#include "cpu/draws.hpp"
#include "cpu/job.hpp"
#include "cpu/ranges.hpp"
#include "cpu/rows.hpp"
#include "cpu/scratch.hpp"

namespace softlight::cpu {

class Elements {
 public:
  Elements(const Job& job, const RowOperands& rows);

  /// `lines` and `pitch` are those of a tile's buffers.
  void lay_out(Layout& layout, std::int64_t lines, std::int64_t pitch);

  /// Fills the buffers that never change.
  void prepare() const;

  void start(const Panel& panel) {
    if (has_ranges_) ranges_.load(panel);
  }

  /// Returns the span: the part of the window that needs work. The calls below act on that span.
  Window open(const Window& window);

  /// These give the array itself where they can, and else `buffer`.
  Block load_source(const Window& span, Block buffer);
  Block load_grad(const Window& span, Block buffer);

  /// For a loss with soft targets or smoothing: what its kernels read beside scores and targets.
  void load_class_weights(const Window& span, Tile& tile);

  /// `position` counts from the start of the span.
  template <class Real>
  [[nodiscard]] bool includes(std::int64_t row, std::int64_t position) const {
    const auto& [mask, first, end] = inclusion_;
    return (mask.data == nullptr || job_.element<Real>(mask, row, position) != 0) &&
           (first == nullptr || (first[row] <= position && position < end[row]));
  }
  [[nodiscard]] bool span_excludes() const {
    return inclusion_.mask.data != nullptr || inclusion_.first != nullptr;
  }
  [[nodiscard]] const Inclusion& inclusion() const { return inclusion_; }
  /// The slopes of the softcap, in a backward call that has one.
  [[nodiscard]] Block slopes() const { return slopes_; }
  /// Whether `conclude` needs `load_source` to have been called.
  [[nodiscard]] bool needs_source() const { return slopes_.data != nullptr; }

  /// Turns what was emitted in the span into the results of the whole window, and stores `side` on
  /// the way. `finishes` is read only for excluded elements; `spare` is overwritten.
  void conclude(const Window& window, const Window& span, Block results, Block finishes,
                Block spare);

 private:
  [[nodiscard]] bool excludes() const { return problem_.has(ops::mask) || has_ranges_; }
  Block adjust(const Window& span, Block from, const Adjustment& how, Block to) const;
  template <class Real>
  [[nodiscard]] Block load_mask_bits(const Window& span) const;
  Block load_keep(const Window& window);

  const Job& job_;
  const Problem& problem_;
  const Access& access_;
  const RowOperands& rows_;
  bool has_ranges_;
  Ranges ranges_;
  Draws draws_;
  Inclusion inclusion_{};

  Block bias_{};
  Block second_bias_{};
  Block mask_{};
  Block keep_{};
  Block class_weights_{};
  Block included_{};
  Block ones_{};    // one line
  Block drawn_{};   // bytes
  Block slopes_{};  // of the cap
  Block fills_{};   // what each row's excluded elements give
};

}  // namespace softlight::cpu
