// One thread's share of a call: it takes tiles through load, reduce, finish, emit and store.
#pragma once

#include <cstdint>

#include "cpu/elements.hpp"
#include "cpu/job.hpp"
#include "cpu/row_ends.hpp"
#include "cpu/rows.hpp"
#include "cpu/scratch.hpp"

namespace softlight::cpu {

/// The states of a panel that has several tiles.
struct PanelStates {
  void lay_out(Layout& layout, const Job& job) {
    const Plan& plan = job.plan;
    parts = layout.take(state_fields, plan.parts * plan.panel_rows);
    rows = layout.take(state_fields, plan.parts * plan.panel_rows);
    picked = plan.table_lines > 0
                 ? layout.take(plan.table_lines, round_up(job.problem.width, job.kernels.lanes))
                 : layout.take(1, plan.panel_rows);
  }

  Block parts;   ///< Each line holds one part's rows after another's.
  Block rows;    ///< Where the parts are merged.
  Block picked;  ///< The scores of a loss's targets, or the table of its picks.
};

class Worker {
 public:
  /// `whole_panels` says that this worker will be the only one on its panels.
  Worker(const Job& job, bool whole_panels);

  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void run_panel(const Panel& panel);

  /// The three steps of `run_panel`, for threads that share a panel.
  void reduce_part(const Panel& panel, std::int64_t part, const PanelStates& states);
  void merge_parts(const Panel& panel, const PanelStates& states);
  void emit_part(const Panel& panel, std::int64_t part, const PanelStates& states);

 private:
  /// The kernels see only the span of a window, and `results` holds all of it.
  struct Visit {
    Window window;
    Window span;
    Block results;
    Tile tile;
  };

  void lay_out(Layout& layout);
  [[nodiscard]] Prefetch no_prefetch() const {
    return {reinterpret_cast<std::uintptr_t>(this), 0, 0};
  }
  [[nodiscard]] bool has_given_states() const {
    return problem_.recipe.stage == ops::Stage::finish;
  }
  [[nodiscard]] bool takes_one_visit() const { return plan_.tiles == 1 && !has_given_states(); }
  [[nodiscard]] Prefetch prefetch(ops::Operand operand, const Window& span) const {
    return problem_.has(operand) ? access_.prefetch(operand, span) : no_prefetch();
  }
  [[nodiscard]] bool keeps_weights_in_out(const Panel& panel) const;
  void start(const Panel& panel, Block picked);
  void store_rows(const Panel& panel, Block states);
  [[nodiscard]] Visit open(const Window& window, std::int64_t index);
  void load(Visit& visit, bool with_source);
  void reduce(const Visit& visit, Block states);
  void reduce_tiles(const Panel& panel, std::int64_t begin, std::int64_t end, Block states,
                    Block spare);
  PendingStore take_pending(std::int64_t count);
  void emit(const Visit& visit, Block states, const void* tile_max);

  const Job& job_;
  const Problem& problem_;
  const Plan& plan_;
  const Kernels& kernels_;
  const RecipeKernels& recipe_;
  const TileKernels& tile_kernels_;
  const Access& access_;
  RowOperands rows_;
  Elements elements_;
  RowEnds ends_;

  int real_size_;
  bool whole_panels_;

  Block source_{};
  Block grad_{};
  Block results_{};
  Block kept_weights_{};             // of a whole panel
  std::int64_t kept_tile_size_ = 0;  // 0: there is no room for them
  Block tile_states_{};              // a stack, for the tree of merges within a part
  Block finishes_{};
  Block picked_{};  // of the panel in hand
  PanelStates states_{};
  bool streams_kept_rows_ = false;  // results replace the kept weights, and leave from there
  PendingStore pending_{};
};

}  // namespace softlight::cpu
