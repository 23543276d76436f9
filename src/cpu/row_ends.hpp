// The per-row work of a loss that ends its rows in the pass; see ops::Recipe::ends_rows.
#pragma once

#include "cpu/elements.hpp"
#include "cpu/job.hpp"
#include "cpu/rows.hpp"
#include "cpu/scratch.hpp"

namespace softlight::cpu {

class RowEnds {
 public:
  RowEnds(const Job& job, const RowOperands& rows, const Elements& elements);

  /// `finishes` is where the rows' factors go.
  void lay_out(Layout& layout, Block finishes);

  /// Reads the panel's classes, their weights and the upstream gradients. The targets' scores are
  /// kept in `scores` if it has data, for a panel that several threads share.
  void start(const Panel& panel, Block scores);

  /// Takes the targets' scores that lie in `window`. `scores` holds `span`, which is open.
  void fetch_scores(const Window& window, const Window& span, Block scores) const;
  /// Replaces `fetch_scores` in the finish stage.
  void load_recorded_scores(const Panel& panel) const;

  /// Writes the per-row outputs, from the states of whole rows.
  void store(const Panel& panel, Block states);

  void find_factors(Block states);
  /// Applies the targets' factors to the gradients of `span`.
  void apply(const Window& span, Block gradients) const;

 private:
  /// Whether it is quicker to compare every position with the targets, a vector at a time.
  [[nodiscard]] bool compares(const Window& span) const;
  /// Calls `visit(row, class)` for each row, with a 0 of the arithmetic's type first.
  template <class Visit>
  void for_each_class(const Panel& panel, const Visit& visit) const;
  void load_weights(const Panel& panel) const;
  void record(const Panel& panel, Block states) const;

  const Job& job_;
  const Problem& problem_;
  const RowOperands& rows_;
  const Elements& elements_;
  LossLines lines_;
  Block own_scores_{};
  Block raw_weights_{};
};

}  // namespace softlight::cpu
