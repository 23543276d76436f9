#include "cpu/plan.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "core/dtype.hpp"
#include "core/integers.hpp"
#include "core/maths/element_options.hpp"

namespace softlight::cpu {
namespace {

/// The first axis whose size is at least `enough`, or else the longest.
int long_axis(const AxisList& axes, std::int64_t enough) {
  const auto length = [enough](const Axis& axis) { return std::min(axis.size, enough); };
  return static_cast<int>(std::ranges::max_element(axes, {}, length) - axes.begin());
}

/// The batch axis, if any, along which an operand's elements lie closer than along its rows.
std::optional<int> column_axis(const AxisList& batch, const Axis& row, ops::Operand operand) {
  std::optional<int> closest;
  std::int64_t distance = std::abs(row.stride[operand]);
  for (int axis = 0; axis < batch.size(); ++axis) {
    const std::int64_t stride = std::abs(batch[axis].stride[operand]);
    if (stride != 0 && stride < distance) {
      closest = axis;
      distance = stride;
    }
  }
  return closest;
}

/// Sets the lanes and the panel axis, and tells whether some operand lies in columns.
bool orient(Plan& plan, const Problem& problem, int lanes) {
  std::optional<int> columns;
  int votes = 0;
  for (const ops::Operand operand : {ops::source, ops::grad, ops::out}) {
    if (!problem.buffers[operand].present) continue;
    const std::optional<int> axis = column_axis(problem.batch, plan.row[0], operand);
    if (axis) columns = axis;
    votes += axis ? 1 : -1;
  }
  plan.panel_axis = columns.value_or(0);
  const std::int64_t rows = problem.batch[plan.panel_axis].size;
  const bool short_rows = has_short_rows(problem, lanes);
  // Dropout draws for neighbours along the last axis together, which takes long runs of it.
  const bool draws_along = problem.has(ops::keep) && plan.row[0].stride[ops::keep] == 1 &&
                           plan.row[0].size >= most_drawn_at_once;
  const bool fills_lanes = votes > 0 && rows >= lanes && !problem.batch_invariant && !draws_along;
  plan.lanes = short_rows || fills_lanes ? Lanes::across : Lanes::along;
  if (rows < lanes && (short_rows || rows * problem.width < tuning::least_panel_elements)) {
    plan.panel_axis = long_axis(problem.batch, lanes);
  }
  const auto follows_panel = [&](ops::Operand operand) {
    return problem.batch[plan.panel_axis].stride[operand] == 1 && plan.row[0].stride[operand] > 1;
  };
  return columns ||
         std::ranges::any_of(std::array{ops::bias, ops::second_bias, ops::mask}, follows_panel);
}

/// Whether a tile needs buffers for options that act on single elements.
bool adjusts_elements(const Problem& problem) {
  return ops::has_element_options(problem, problem.extras.softcap != 0);
}

void size_along(Plan& plan, const Problem& problem, int lanes, bool in_columns) {
  const std::int64_t size = size_of(problem.real);
  const std::int64_t elements = tuning::tile_bytes / size;
  const std::int64_t panel_bytes =
      adjusts_elements(problem) ? tuning::adjusted_panel_bytes : tuning::tile_bytes;
  // Columns are read whole cache lines at a time.
  const std::int64_t wanted =
      std::max(panel_bytes / size / problem.width, in_columns ? cache_line_bytes / size : 1);
  plan.panel_rows =
      std::min({wanted, tuning::most_panel_rows, problem.batch[plan.panel_axis].size});
  // A panel reads what any of its rows includes, and lengths may differ by whole rows.
  const bool uneven = problem.batch[plan.panel_axis].stride[ops::lengths] != 0;
  const auto reaches = [&](std::int64_t bytes) {
    return !in_columns && problem.width >= bytes / size_of(problem.buffers[ops::source].dtype);
  };
  if ((uneven && reaches(tuning::lone_row_bytes)) ||
      (may_skip_rows(problem) && reaches(tuning::lone_loss_row_bytes))) {
    plan.panel_rows = 1;
  }
  const bool one_plain_input = !adjusts_elements(problem) && !problem.recipe.reads_grad() &&
                               problem.buffers[ops::source].dtype == problem.real;
  const bool long_tiles = one_plain_input && problem.width > tuning::long_tile_bytes / size;
  plan.tile_width =
      std::min(long_tiles ? tuning::long_tile_bytes / size : elements, most_strip_vectors * lanes);
  if (in_columns && !problem.batch_invariant) {
    plan.tile_width = std::min(plan.tile_width, round_up(elements / plan.panel_rows, lanes));
  }
  // The last tile also takes a remainder of less than a vector.
  plan.tiles = ceil_divide(problem.width - lanes + 1, plan.tile_width);
}

void size_across(Plan& plan, const Problem& problem, int lanes) {
  const std::int64_t size = size_of(problem.real);
  const std::int64_t width = std::max<std::int64_t>(problem.width, 1);
  const std::int64_t elements = tuning::tile_bytes / size;
  const std::int64_t least_rows = tuning::least_run_bytes / size;
  const bool whole = width <= tuning::whole_columns_bytes / tuning::least_run_bytes;
  const std::int64_t wanted =
      whole ? std::max(least_rows, elements / 2 / width & -lanes) : tuning::long_run_bytes / size;
  plan.panel_rows =
      std::min({wanted, tuning::most_panel_rows, problem.batch[plan.panel_axis].size});
  plan.tile_width =
      whole ? width : std::min(elements / round_up(plan.panel_rows, lanes), most_strip_vectors);
  plan.tiles = ceil_divide(width, plan.tile_width);
}

}  // namespace

bool has_short_rows(const Problem& problem, int lanes) {
  const bool moves_much = !problem.recipe.is_loss() && !problem.batch_invariant &&
                          (problem.has(ops::grad) || adjusts_elements(problem));
  return problem.width <
         (moves_much ? tuning::short_adjusted_row_vectors : tuning::short_row_vectors) * lanes;
}

bool has_only_simple_options(const Problem& problem) {
  for (int operand = ops::main_operand_count; operand < ops::operand_count; ++operand) {
    const bool is_known =
        problem.recipe.reads_scores()
            ? operand == ops::bias
            : operand == ops::grad_lse && problem.buffers[operand].dtype == problem.real;
    if (problem.buffers[operand].present && !is_known) return false;
  }
  const bool chains = problem.recipe.is_backward() && problem.extras.chain != 1;
  return problem.recipe.stage == ops::Stage::whole && !problem.has_sink() &&
         problem.extras.softcap == 0 && !chains && !problem.accumulate;
}

bool rows_lie_alike(const Problem& problem) {
  const auto lies_as_out = [&](ops::Operand operand) {
    return !problem.has(operand) ||
           (problem.buffers[operand].dtype == problem.buffers[ops::out].dtype &&
            problem.row[0].stride[operand] == 1);
  };
  return problem.row.size() == 1 && lies_as_out(ops::source) && lies_as_out(ops::grad) &&
         lies_as_out(ops::out);
}

Plan make_plan(const Problem& problem, int lanes) {
  Plan plan;
  for (const Axis& axis : problem.row) plan.row.push_back(axis);
  if (!problem.batch_invariant) {
    // Each run of the first axis is a separate move, so a longer axis goes ahead of a very short
    // one.
    Axis* first = &plan.row[long_axis(plan.row, 8)];
    std::rotate(plan.row.begin(), first, first + 1);
  }
  const bool in_columns = orient(plan, problem, lanes);
  const bool along = plan.lanes == Lanes::along;
  if (along) {
    size_along(plan, problem, lanes, in_columns);
  } else {
    size_across(plan, problem, lanes);
  }
  if (plan.tiles == 1) plan.tile_width = problem.width;

  const std::int64_t rows = problem.batch[plan.panel_axis].size;
  plan.panels = problem.rows / rows * ceil_divide(rows, plan.panel_rows);
  plan.part_tiles =
      ceil_divide(plan.tiles, along ? tuning::most_along_parts : tuning::most_across_parts);
  plan.parts = ceil_divide(plan.tiles, plan.part_tiles);
  if (along && plan.tiles > 1 && problem.picks.count > 1 &&
      problem.picks.count * tuning::classes_as_dear_as_a_pick >= plan.tile_width) {
    plan.table_lines = plan.panel_rows * (problem.recipe.is_backward() ? 2 : 1);
  }
  return plan;
}

}  // namespace softlight::cpu
