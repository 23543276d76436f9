// The divergences from their definitions, with the manual's error bounds.
#pragma once

#include "support/scored_rows.hpp"

namespace softlight::test {

struct Bounded {
  Exact value = 0;
  Exact error = 0;
};

struct RowDivergence {
  Bounded value;
  /// By the student's logits, and by the teacher's.
  std::array<std::vector<Bounded>, 2> gradients;
};

/// `beta` is that of JS, so 0 stands for KL(P, Q) and 1 for KL(Q, P). `eps` is the arithmetic's.
RowDivergence reference_divergence(const ScoredRows::Row& student, const ScoredRows::Row& teacher,
                                   double beta, double eps);

}  // namespace softlight::test
