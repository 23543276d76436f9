// Records and applies the picks of a loss that has a per-row step.
#pragma once

#include "cpu/elements.hpp"
#include "cpu/job.hpp"

namespace softlight::cpu {

/// Records the scores of the picks that lie in `window`. `scores` holds `span`, which `elements`
/// has open. The first window of a row also records the picks that lie in no window.
void record_picks(const Job& job, const Elements& elements, const Window& window,
                  const Window& span, Block scores);

/// Applies the picks' factors to the gradients of `span`.
void apply_pick_factors(const Job& job, const Elements& elements, const Window& span,
                        Block gradients);

// Above, each tile goes through all the picks. With many picks, a panel instead has a `table` with
// a place for every class; see Plan::table_lines. Its rows lie along the lanes.

/// `record_picks` with a table. Call the first for each tile, and then the second once.
void tabulate_scores(const Job& job, const Elements& elements, const Window& window,
                     const Window& span, Block scores, Block table);
void record_tabled_picks(const Job& job, const Panel& panel, Block table);

/// `apply_pick_factors` with a table. Call the first once, and then the second for each tile.
void tabulate_factors(const Job& job, const Panel& panel, Block table);
void apply_tabled_factors(const Job& job, const Window& span, Block table, Block gradients);

}  // namespace softlight::cpu
