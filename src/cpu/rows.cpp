#include "cpu/rows.hpp"

#include "cpu/records.hpp"

namespace softlight::cpu {

void RowOperands::lay_out(Layout& layout) {
  const Problem& problem = job_.problem;
  const std::int64_t rows = round_up(job_.plan.panel_rows, job_.kernels.lanes);
  results_ = layout.take(1, rows);
  if (problem.has(ops::temperature)) tempered_ = layout.take(3, rows);
  if (problem.has_sink()) sinks_ = layout.take(1, rows);
  if (problem.has(ops::grad_lse)) grad_lse_ = layout.take(1, rows);
  numbers_.sink = sinks_.data;
  numbers_.sink_is_probability = !problem.recipe.reads_scores() && problem.has(ops::grad_sink);
  numbers_.grad_lse = grad_lse_.data;
}

void RowOperands::load(const Panel& panel) {
  const Problem& problem = job_.problem;
  if (problem.has(ops::temperature)) {
    job_.access.load_row_values(ops::temperature, panel, tempered_);
    job_.kernels.temper(numbers_, problem.recipe.may_be_greedy(), panel.rows, tempered_);
    numbers_.sharpness = job_.access.shifted(tempered_, tempered_.pitch).data;
    numbers_.slope = job_.access.shifted(tempered_, 2 * tempered_.pitch).data;
  }
  if (problem.has(ops::sink)) {
    job_.access.load_row_values(ops::sink, panel, sinks_);
  } else if (sinks_.data != nullptr) {
    job_.kernels.across.fill({panel.rows, 1, {}, sinks_}, {problem.extras.sink});
  }
  if (problem.has(ops::grad_lse)) job_.access.load_row_values(ops::grad_lse, panel, grad_lse_);
}

void RowOperands::store(const Panel& panel, Block states) const {
  if (job_.problem.recipe.stage == ops::Stage::partial) return store_records(job_, panel, states);
  for (const ops::Operand result : {ops::lse, ops::grad_sink, ops::grad_temperature}) {
    if (!job_.problem.has(result)) continue;
    job_.recipe.row_results(result, states, panel.rows, numbers_, results_.data);
    job_.access.store_row_values(result, panel, results_);
  }
}

}  // namespace softlight::cpu
