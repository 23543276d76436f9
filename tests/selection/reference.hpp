// The selections from their definitions, by sorting, with the manual's margin.
#pragma once

#include "support/scored_rows.hpp"

namespace softlight::test {

struct Steps {
  std::int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
};

enum class Fate : std::uint8_t { cut, either, kept };

class SortedRow {
 public:
  /// `eps` is the arithmetic's.
  SortedRow(ScoredRows::Row row, const Steps& steps, double eps);

  [[nodiscard]] Exact score(std::int64_t position) const { return elements[position].score; }
  /// z less the largest z.
  [[nodiscard]] Exact depth(std::int64_t position) const {
    return (score(position) - max) * coldness;
  }
  [[nodiscard]] Exact weight(std::int64_t position) const { return std::exp(depth(position)); }
  /// B(d), with the scores' own uncertainty.
  [[nodiscard]] Exact bound(Exact fall = 0) const {
    return margin + 2 * (std::isfinite(fall) ? fall : 0) * eps;
  }
  /// Of the weights of those positions.
  [[nodiscard]] Exact log_sum(const std::vector<bool>& positions) const;

  std::vector<ScoredRows::Element> elements;
  double eps;
  /// Positions by rank, where those of -inf that are included precede the excluded ones.
  std::vector<std::int64_t> order;
  std::vector<Fate> fates;
  Exact max = -inf;  // NaN if a score or an option spoils the row
  Exact coldness = 1;
  bool is_greedy = false;
  Exact noise = 0;  // scores that are this close may be ranked either way
  Exact margin = 0;
};

/// That of row `row`.
double reference_uniform(const Philox& seed, std::uint64_t row);

}  // namespace softlight::test
