// Runs a selection at any site, and holds all its results against the reference.
#pragma once

#include "selection/reference.hpp"
#include "softlight/selection.hpp"
#include "support/site.hpp"

namespace softlight::test {

struct SelectionCase {
  Selection selection;  // a forward one
  ScoredRows rows;
  HostArray logits;
  Steps steps = {};  // `top_k` is topk_softmax's k
  /// For each row, in place of those.
  std::optional<HostArray> top_k = {};
  std::optional<HostArray> top_p = {};
  std::optional<HostArray> min_p = {};
  double scale = 1;
  std::optional<double> softcap = {};
  bool packs_mask = false;
  bool log = false;
  bool renormalize = false;
  bool with_lse = false;
  bool with_gradient = false;
  bool in_place = false;
  DType index_type = DType::i64;
  Philox seed = {};
  std::optional<HostArray> seeds = {};  // (2), or (outer, inner, 2)
  std::optional<LogProb> log_prob = {};
  /// Of `out`, `lse` and their gradients, in place of the arithmetic's. `check` takes none.
  std::optional<DType> result_type = {};
  /// Draws the layouts of the results, their gradients and a mask of bits.
  std::optional<std::uint64_t> layout_seed = {};
  int threads = 0;
};

/// Of f32 rows that lie one after another.
SelectionCase case_of(Selection selection, const Values& logits, Steps steps = {},
                      std::int64_t rows = 1);

struct Selected {
  Values indices;
  Values out;
  Values lse;
  Values dx;
};

class SelectionTest : public SiteTest {
 protected:
  /// Fails the test unless every result is within its bound.
  Selected check(const SelectionCase& call);
  Selected compute(SelectionCase call);
};

}  // namespace softlight::test
