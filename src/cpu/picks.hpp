// The picks of a loss that leaves its rows to a per-row step.
#pragma once

#include "cpu/elements.hpp"
#include "cpu/job.hpp"

namespace softlight::cpu {

/// Records the scores of the picks that lie in `window`. `scores` holds `span`, which `elements`
/// has open. The first window of a row also sees to the picks that lie in none.
void record_picks(const Job& job, const Elements& elements, const Window& window,
                  const Window& span, Block scores);

/// Applies the picks' factors to the gradients of `span`.
void apply_pick_factors(const Job& job, const Elements& elements, const Window& span,
                        Block gradients);

// Each tile would go through all the picks. Where they are many, a panel has a `table` with a place
// for every class instead; see Plan::table_lines. Its rows lie along the lanes.

/// The two halves of `record_picks`: for each tile, and then once.
void tabulate_scores(const Job& job, const Elements& elements, const Window& window,
                     const Window& span, Block scores, Block table);
void record_tabled_picks(const Job& job, const Panel& panel, Block table);

/// Those of `apply_pick_factors`: once, and then for each tile.
void tabulate_factors(const Job& job, const Panel& panel, Block table);
void apply_tabled_factors(const Job& job, const Window& span, Block table, Block gradients);

}  // namespace softlight::cpu
