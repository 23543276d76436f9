#include "cpu/worker.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <utility>

#include "core/dtype.hpp"
#include "cpu/picks.hpp"
#include "cpu/records.hpp"

namespace softlight::cpu {

Worker::Worker(const Job& job, bool whole_panels)
    : job_(job),
      problem_(job.problem),
      plan_(job.plan),
      kernels_(job.kernels),
      recipe_(job.recipe),
      tile_kernels_(job.tile_kernels()),
      access_(job.access),
      rows_(job),
      elements_(job, rows_),
      ends_(job, rows_, elements_),
      real_size_(size_of(job.problem.real)),
      whole_panels_(whole_panels) {
  thread_local Scratch scratch;
  scratch.provide(real_size_, [this](Layout& layout) { lay_out(layout); });
  elements_.prepare();
}

Worker::~Worker() {
  if (!access_.streams()) return;
  kernels_.clear(pending_);
  kernels_.fence();
}

void Worker::lay_out(Layout& layout) {
  const int lanes = kernels_.lanes;
  const bool along = plan_.lanes == Lanes::along;
  const std::int64_t rows = round_up(plan_.panel_rows, lanes);
  const auto [lines, pitch] = tile_buffer(plan_, lanes);
  source_ = layout.take(lines, pitch);
  // Whole rows are streamed as one run, so they need to lie as they will in `out`.
  const bool packed = access_.streams() && along && plan_.tiles == 1;
  results_ = layout.take(lines, packed ? plan_.tile_width : pitch);
  if (problem_.recipe.reads_grad()) grad_ = layout.take(lines, pitch);
  const auto depth = std::bit_width(static_cast<std::uint64_t>(plan_.part_tiles));
  tile_states_ = layout.take(state_fields * static_cast<std::int64_t>(depth), rows);
  finishes_ = layout.take(finish_fields, rows);
  rows_.lay_out(layout);
  elements_.lay_out(layout, lines, pitch);
  if (problem_.recipe.ends_rows) ends_.lay_out(layout, finishes_);
  if (takes_one_visit() || !whole_panels_) return;

  states_.lay_out(layout, job_);
  if (recipe_.uses_weights && problem_.recipe.stage == ops::Stage::whole && plan_.part_tiles == 1 &&
      plan_.tiles * lines * pitch * real_size_ <= tuning::most_kept_bytes) {
    streams_kept_rows_ = access_.streams() && along && lines == 1;
    kept_tile_size_ = streams_kept_rows_ ? plan_.tile_width : lines * pitch;
    kept_weights_ = layout.take(plan_.tiles * lines, pitch);
  }
}

void Worker::start(const Panel& panel, Block picked) {
  rows_.load(panel);
  elements_.start(panel);
  picked_ = picked;
  if (problem_.recipe.ends_rows) ends_.start(panel, picked);
}

void Worker::store_rows(const Panel& panel, Block states) {
  if (problem_.recipe.ends_rows) return ends_.store(panel, states);
  rows_.store(panel, states);
}

/// Weights kept in `out` take no extra room in the cache. But in a backward call `out` may be the
/// gradient, which is still to be read.
bool Worker::keeps_weights_in_out(const Panel& panel) const {
  return recipe_.uses_weights && plan_.part_tiles == 1 && !problem_.recipe.reads_grad() &&
         access_.is_direct(ops::out, panel) && !access_.converts();
}

/// A tile with nothing loaded yet.
Worker::Visit Worker::open(const Window& window, std::int64_t index) {
  const Window span = elements_.open(window);
  Block results = access_.place_for_results(window, results_);
  Block weights = results_;
  if (keeps_weights_in_out(window.panel)) {
    weights = results;
  } else if (kept_tile_size_ != 0) {
    weights = access_.shifted(kept_weights_, index * kept_tile_size_);
  }
  if (streams_kept_rows_) results = weights;
  // Weights stay behind the pending store only if they are written from the start and without gaps.
  const bool avoids_pending = plan_.tiles == 1 && span.width < window.width;
  // Rows that are written in place and not streamed fit in the caches, where a fetch only costs;
  // but the finish stage seldom streams.
  const bool fetches_out =
      !access_.streams() && (plan_.lanes == Lanes::across || has_given_states() ||
                             !access_.is_direct(ops::out, window.panel));
  return {window,
          span,
          results,
          {.rows = window.panel.rows,
           .width = span.width,
           .source = source_,
           .grad = source_,
           .weights = avoids_pending ? source_ : access_.part_of(weights, window, span),
           .out = access_.part_of(results, window, span),
           .source_prefetch = prefetch(ops::source, span),
           .grad_prefetch = prefetch(ops::grad, span),
           .out_prefetch = fetches_out ? prefetch(ops::out, span) : no_prefetch(),
           .pending = pending_}};
}

void Worker::load(Visit& visit, bool with_source) {
  if (visit.span.width == 0) return;
  if (with_source) visit.tile.source = elements_.load_source(visit.span, source_);
  if (problem_.recipe.reads_grad()) visit.tile.grad = elements_.load_grad(visit.span, grad_);
  if (problem_.recipe.soft || problem_.recipe.smooth) {
    elements_.load_class_weights(visit.span, visit.tile);
  }
}

void Worker::reduce(const Visit& visit, Block states) {
  tile_kernels_.reduce(visit.tile, rows_.numbers(), states);
  if (problem_.recipe.ends_rows) {
    ends_.fetch_scores(visit.window, visit.span, visit.tile.source);
  } else if (plan_.table_lines > 0) {
    tabulate_scores(job_, elements_, visit.window, visit.span, visit.tile.source, picked_);
  } else if (problem_.has(ops::classes)) {
    record_picks(job_, elements_, visit.window, visit.span, visit.tile.source);
  }
}

void Worker::emit(const Visit& visit, Block states, const void* tile_max) {
  if (problem_.recipe.ends_rows) {
    ends_.find_factors(states);
  } else if (problem_.recipe.is_loss()) {
    load_loss_factors(job_, visit.window.panel, finishes_);
  } else {
    recipe_.finish(states, tile_max, visit.tile.rows, rows_.numbers(), finishes_);
  }
  if (visit.span.width > 0) tile_kernels_.emit(visit.tile, rows_.numbers(), finishes_);
  if (problem_.recipe.ends_rows) {
    ends_.apply(visit.span, visit.tile.out);
  } else if (plan_.table_lines > 0) {
    apply_tabled_factors(job_, visit.span, picked_, visit.tile.out);
  } else if (problem_.has(ops::classes)) {
    apply_pick_factors(job_, elements_, visit.span, visit.tile.out);
  }
  elements_.conclude(visit.window, visit.span, visit.results, finishes_, source_);
  if (!streams_kept_rows_) pending_ = access_.store_results(visit.window, visit.results, source_);
}

void Worker::run_panel(const Panel& panel) {
  const bool emits = problem_.recipe.writes_elements() && problem_.width > 0;
  if (takes_one_visit()) {
    start(panel, {});
    Visit visit = open(access_.window(panel, 0), 0);
    load(visit, true);
    reduce(visit, tile_states_);
    store_rows(panel, tile_states_);
    if (emits) emit(visit, tile_states_, tile_states_.data);
    return;
  }
  for (std::int64_t part = 0; !has_given_states() && part < plan_.parts; ++part)
    reduce_part(panel, part, states_);
  merge_parts(panel, states_);
  for (std::int64_t part = 0; emits && part < plan_.parts; ++part) emit_part(panel, part, states_);
  if (streams_kept_rows_)
    pending_ = access_.store_results({panel, 0, problem_.width}, kept_weights_, source_);
}

/// The first `count` results of the pending store, or all of them if there are fewer.
PendingStore Worker::take_pending(std::int64_t count) {
  const PendingStore taken{pending_.from, pending_.to,
                           std::min(round_up(count, kernels_.lanes), pending_.count)};
  const std::int64_t bytes = taken.count * real_size_;
  pending_ = {static_cast<const std::byte*>(taken.from) + bytes,
              static_cast<std::byte*>(taken.to) + bytes, pending_.count - taken.count};
  return taken;
}

// NOLINTNEXTLINE(misc-no-recursion): a tree, as deep as the logarithm of the count
void Worker::reduce_tiles(const Panel& panel, std::int64_t begin, std::int64_t end, Block states,
                          Block spare) {
  if (end - begin == 1) {
    Visit visit = open(access_.window(panel, begin), begin);
    load(visit, true);
    Tile& tile = visit.tile;
    tile.pending = take_pending(visit.window.width);
    if (visit.span.begin != visit.window.begin) {  // The weights would overtake the pending store.
      kernels_.clear(std::exchange(tile.pending, {}));
    }
    if (tile.weights.data != tile.out.data || visit.results.data == results_.data) {
      tile.out_prefetch = no_prefetch();  // `out` is not touched until the second pass.
    }
    reduce(visit, states);
    return;
  }
  const std::int64_t middle = begin + (end - begin + 1) / 2;
  reduce_tiles(panel, begin, middle, states, spare);
  reduce_tiles(panel, middle, end, spare, access_.shifted(spare, state_fields * spare.pitch));
  recipe_.merge(states, spare, panel.rows, rows_.numbers());
}

void Worker::reduce_part(const Panel& panel, std::int64_t part, const PanelStates& states) {
  start(panel, states.picked);
  const std::int64_t begin = part * plan_.part_tiles;
  reduce_tiles(panel, begin, std::min(begin + plan_.part_tiles, plan_.tiles),
               access_.shifted(states.parts, part * panel.rows), tile_states_);
}

void Worker::merge_parts(const Panel& panel, const PanelStates& states) {
  const bool ends_rows = problem_.recipe.ends_rows;
  if (plan_.table_lines > 0) {
    (problem_.recipe.is_backward() ? tabulate_factors : record_tabled_picks)(job_, panel,
                                                                             states.picked);
  }
  // The records of this formula hold factors, not states.
  if (problem_.recipe.formula == ops::Formula::loss_grad && !ends_rows) return;
  rows_.load(panel);
  if (ends_rows) ends_.start(panel, states.picked);
  if (has_given_states()) {
    merge_records(job_, panel, rows_.numbers(), states.rows, states.parts);
    if (ends_rows) ends_.load_recorded_scores(panel);
    return store_rows(panel, states.rows);
  }
  std::memcpy(states.rows.data, states.parts.data, state_fields * states.parts.pitch * real_size_);
  // The later half is merged into the earlier, which fills the lanes even for one row. Rows with
  // their own temperatures have those in lanes for only one part at a time.
  for (std::int64_t count = plan_.parts; count > 1;) {
    const std::int64_t merged = count / 2;
    count -= merged;
    const std::int64_t at_once = problem_.has(ops::temperature) ? 1 : merged;
    for (std::int64_t part = 0; part < merged; part += at_once) {
      recipe_.merge(access_.shifted(states.rows, part * panel.rows),
                    access_.shifted(states.rows, (count + part) * panel.rows), at_once * panel.rows,
                    rows_.numbers());
    }
  }
  store_rows(panel, states.rows);
}

void Worker::emit_part(const Panel& panel, std::int64_t part, const PanelStates& states) {
  start(panel, states.picked);
  // Weights that could not be kept are computed again, with the same bits.
  const bool kept = !has_given_states() && (kept_tile_size_ != 0 || keeps_weights_in_out(panel));
  const bool repeats = recipe_.uses_weights && !kept;
  const Block tile_states =
      repeats ? tile_states_ : access_.shifted(states.parts, part * panel.rows);
  const std::int64_t end = std::min((part + 1) * plan_.part_tiles, plan_.tiles);
  for (std::int64_t index = part * plan_.part_tiles; index < end; ++index) {
    Visit visit = open(access_.window(panel, index), index);
    load(visit, !kept || elements_.needs_source());
    // Against the maxima of whole rows, the results do not depend on how rows are cut.
    if (has_given_states()) visit.tile.maxima = states.rows.data;
    if (repeats) tile_kernels_.reduce(visit.tile, rows_.numbers(), tile_states);
    emit(visit, states.rows, has_given_states() ? states.rows.data : tile_states.data);
  }
}

}  // namespace softlight::cpu
