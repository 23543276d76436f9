#include "cpu/access.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include "core/dtype.hpp"
#include "core/integers.hpp"

namespace softlight::cpu {

namespace {

/// Whether each run of rows that a tile writes starts a cache line.
bool columns_start_lines(const Problem& problem, const Plan& plan) {
  const std::int64_t line = cache_line_bytes / size_of(problem.real);
  for (int axis = 0; axis < problem.batch.size(); ++axis) {
    const std::int64_t step =
        axis == plan.panel_axis ? plan.panel_rows : problem.batch[axis].stride[ops::out];
    if (step % line != 0) return false;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(problem.buffers[ops::out].data);
  return address % cache_line_bytes == 0 && plan.row[0].stride[ops::out] % line == 0;
}

/// Streaming pays for an output that would not stay in the cache anyway, is not being read, and is
/// written in long runs. With a distant cache, short runs of whole cache lines gain 15% or more
/// too.
bool suits_streaming(const Problem& problem, const Plan& plan, bool has_distant_cache) {
  const std::int64_t size = size_of(problem.real);
  if (!problem.has(ops::out) || !outgrows_caches(problem) || writes_in_place(problem) ||
      problem.accumulate || plan.row.size() > 1) {
    return false;
  }
  const std::int64_t row_stride = problem.batch[plan.panel_axis].stride[ops::out];
  std::int64_t run = row_stride == 1 ? plan.panel_rows : 0;
  if (plan.lanes == Lanes::along) {
    run = plan.row[0].stride[ops::out] == 1 ? plan.tile_width : 0;
    if (row_stride == run) run *= plan.panel_rows;
  }
  const bool takes_short_runs =
      has_distant_cache && plan.lanes == Lanes::across && columns_start_lines(problem, plan);
  return run * size >= (takes_short_runs ? tuning::least_run_bytes : tuning::long_run_bytes);
}

/// Tiles stream well only while exponentials hide the stores, or if the row is too long for L2.
bool tiles_can_stream(const Problem& problem, const Plan& plan, const RecipeKernels& recipe) {
  if (plan.lanes == Lanes::across) return true;
  if (problem.recipe.is_loss()) return false;
  if (problem.recipe.stage == ops::Stage::finish) return plan.tiles == 1 && recipe.uses_weights;
  if (plan.tiles == 1) return problem.recipe.reads_scores();
  return recipe.uses_weights || problem.width > tuning::most_kept_bytes / size_of(problem.real);
}

/// Converting kernels read and write 16-bit rows in place, with no copy through a buffer.
TileKernels converting_kernels(const Problem& problem, const Plan& plan,
                               const RecipeKernels& recipe) {
  const DType dtype = problem.buffers[ops::out].dtype;
  const bool scales = problem.recipe.reads_scores() && problem.coefficients.gain != 1;
  if (recipe.converting == nullptr || dtype == problem.real || plan.lanes != Lanes::along ||
      !has_only_simple_options(problem) || problem.has(ops::bias) || scales ||
      !rows_lie_alike(problem)) {
    return {};
  }
  return recipe.converting(dtype);
}

}  // namespace

Access::Access(const Problem& problem, const Plan& plan, const Kernels& kernels,
               bool has_distant_cache)
    : problem_(problem),
      plan_(plan),
      kernels_(kernels),
      panel_axis_(problem.batch[plan.panel_axis]),
      real_size_(size_of(problem.real)),
      along_(plan.lanes == Lanes::along),
      converting_(converting_kernels(problem, plan, kernels.for_recipe(problem.recipe))) {
  // With lanes across rows, a kernel steps from line to line. If all lines fall in one set of L1, a
  // copy pays whenever a cache line is used again: for weights, a loss's picks or the next vector.
  const bool minds_clashes =
      !along_ && plan.tile_width > tuning::cache_ways &&
      (kernels.for_recipe(problem.recipe).uses_weights || problem.has(ops::classes) ||
       kernels.lanes * size_of(problem.real) < cache_line_bytes);
  for (int index = 0; index < ops::operand_count; ++index) {
    const auto operand = static_cast<ops::Operand>(index);
    const Buffer& buffer = problem.buffers[operand];
    if (!buffer.present) continue;
    operands_ = index + 1;
    if (index >= ops::element_operand_count) continue;
    const Axis& lane_axis = along_ ? plan.row[0] : panel_axis_;
    direct_[operand] = (buffer.dtype == problem.real || converts()) && plan.row.size() == 1 &&
                       lane_axis.stride[operand] == 1;

    const std::int64_t line_stride = plan.row[0].stride[operand];
    if (minds_clashes &&
        line_stride % (tuning::clashing_stride_bytes / size_of(problem.real)) == 0) {
      direct_[operand] = false;
    }
    if (index < ops::main_operand_count) prefetch_[operand] = prefetch_pattern(operand);
  }
  suits_streaming_ = cpu::suits_streaming(problem, plan, has_distant_cache);
  streams_ =
      suits_streaming_ && tiles_can_stream(problem, plan, kernels.for_recipe(problem.recipe));
  if (problem.accumulate || streams_) direct_[ops::out] = false;
}

Panel Access::panel(std::int64_t index, std::int64_t most) const {
  Panel panel{};
  panel.index = index;
  for (int number = 0; number < problem_.batch.size(); ++number) {
    const Axis& axis = problem_.batch[number];
    const std::int64_t step = number == plan_.panel_axis ? plan_.panel_rows : 1;
    std::int64_t at = index * step;
    if (number + 1 < problem_.batch.size()) {
      const std::int64_t steps = ceil_divide(axis.size, step);
      at = index % steps * step;
      index /= steps;
    }
    if (number == plan_.panel_axis) panel.rows = std::min(step * most, axis.size - at);
    for (int operand = 0; operand < operands_; ++operand) {
      panel.offset[operand] += at * axis.stride[operand];
    }
  }
  return panel;
}

Window Access::window(const Panel& panel, std::int64_t tile) const {
  const std::int64_t begin = tile * plan_.tile_width;
  return {panel, begin, tile + 1 == plan_.tiles ? problem_.width - begin : plan_.tile_width};
}

void* Access::address(ops::Operand operand, std::int64_t offset) const {
  const Buffer& buffer = problem_.buffers[operand];
  return static_cast<std::byte*>(buffer.data) + offset * size_of(buffer.dtype);
}

std::int64_t Access::offset_in_row(ops::Operand operand, std::int64_t position) const {
  std::int64_t offset = 0;
  const int last = plan_.row.size() - 1;
  for (int axis = 0; axis < last; ++axis) {
    offset += position % plan_.row[axis].size * plan_.row[axis].stride[operand];
    position /= plan_.row[axis].size;
  }
  return offset + position * plan_.row[last].stride[operand];
}

Block Access::in_place(ops::Operand operand, const Window& window) const {
  return {address(operand, window.panel.offset[operand] + offset_in_row(operand, window.begin)),
          (along_ ? panel_axis_ : plan_.row[0]).stride[operand]};
}

Block Access::load(ops::Operand operand, const Window& window, Block buffer) const {
  if (is_direct(operand, window.panel)) return in_place(operand, window);
  const Mover mover = kernels_.for_dtype(problem_.buffers[operand].dtype);
  for_each_run(operand, window, buffer, [&](std::int64_t offset, Region run, Block to) {
    run.data = address(operand, offset);
    if (buffer.pitch == 0) run.lines = 1;
    mover.load(run, to);
  });
  return buffer;
}

Block Access::load_broadcast(ops::Operand operand, const Window& window, Block buffer) const {
  if (!problem_.has(operand)) return {};
  const bool repeats = along_ ? panel_axis_.stride[operand] == 0
                              : plan_.row.size() == 1 && plan_.row[0].stride[operand] == 0;
  return load(operand, window, {buffer.data, repeats ? 0 : buffer.pitch});
}

void Access::store(ops::Operand operand, const Window& window, Block from) const {
  const Mover mover = kernels_.for_dtype(problem_.buffers[operand].dtype);
  for_each_run(operand, window, from, [&](std::int64_t offset, Region run, Block block) {
    run.data = address(operand, offset);
    mover.store(block, run);
  });
}

void Access::store_side(const Window& window, Block values, Block spare) const {
  if (!problem_.accumulate_side) return store(ops::side, window, values);
  const Block sums = load(ops::side, window, spare);
  kernels_.add(values, lines(window), length(window), sums);
  if (sums.data == spare.data) store(ops::side, window, sums);
}

Block Access::place_for_results(const Window& window, Block buffer) const {
  return is_direct(ops::out, window.panel) ? in_place(ops::out, window) : buffer;
}

PendingStore Access::store_results(const Window& window, Block results, Block spare) const {
  if (is_direct(ops::out, window.panel)) return {};
  if (streams_) {
    const PendingStore last =
        kernels_.stream(results, lines(window), length(window), in_place(ops::out, window));
    // The next tile's weights overwrite the results. They stay behind a pending store only if that
    // store begins where the results do.
    const bool one_run = window.panel.rows == 1 || panel_axis_.stride[ops::out] == window.width;
    if (along_ && window.width == problem_.width && one_run) return last;
    kernels_.clear(last);
    return {};
  }
  if (problem_.accumulate) {
    kernels_.add(load(ops::out, window, spare), lines(window), length(window), results);
  }
  store(ops::out, window, results);
  return {};
}

Region Access::row_values(ops::Operand operand, const Panel& panel) const {
  return {address(operand, panel.offset[operand]), 1, 0, panel.rows, panel_axis_.stride[operand]};
}

void Access::load_row_values(ops::Operand operand, const Panel& panel, Block to, int count) const {
  Region values = row_values(operand, panel);
  if (size_of(problem_.buffers[operand].dtype) > real_size_) {  // as a loss's gradients may be
    for (std::int64_t row = 0; row < values.length; ++row) {
      static_cast<float*>(to.data)[row] =
          static_cast<float>(static_cast<const double*>(values.data)[row * values.stride]);
    }
    return;
  }
  if (count > 1) values = {values.data, count, 1, values.length, values.stride};
  kernels_.for_dtype(problem_.buffers[operand].dtype).load(values, to);
}

void Access::store_row_values(ops::Operand operand, const Panel& panel, Block from) const {
  const Region values = row_values(operand, panel);
  const DType dtype = problem_.buffers[operand].dtype;
  if (size_of(dtype) <= real_size_) return kernels_.for_dtype(dtype).store(from, values);
  for (std::int64_t row = 0; row < values.length; ++row) {  // A loss's results may be wider.
    static_cast<double*>(values.data)[row * values.stride] = static_cast<float*>(from.data)[row];
  }
}

Prefetch Access::prefetch_pattern(ops::Operand operand) const {
  // Unsigned, so that a guess beyond the address space only wraps around.
  const std::uintptr_t size = size_of(problem_.buffers[operand].dtype);
  const std::int64_t row_stride = panel_axis_.stride[operand];
  const std::int64_t position_stride = plan_.row[0].stride[operand];
  const std::uintptr_t next = plan_.tiles > 1 ? size * plan_.tile_width * position_stride
                                              : size * plan_.panel_rows * row_stride;
  const std::int64_t lane_stride = along_ ? position_stride : row_stride;
  const std::int64_t line_stride = along_ ? row_stride : position_stride;
  const std::int64_t lines = along_ ? plan_.panel_rows : plan_.tile_width;
  const std::uintptr_t vector_bytes = size * kernels_.lanes * lane_stride;
  // In a transposed tile the lines share cache lines, so each fetches a share of them.
  const bool transposed = lines > 0 && line_stride != 0 && std::abs(line_stride) < lane_stride;
  if (along_ && transposed && line_stride == 1 &&
      lane_stride == lines) {  // one run, taken in order
    return {next, size * plan_.tile_width, size * kernels_.lanes};
  }
  const std::uintptr_t line_bytes = transposed ? vector_bytes / lines : size * line_stride;
  return along_ ? Prefetch{next, line_bytes, vector_bytes}
                : Prefetch{next, vector_bytes, line_bytes};
}

Prefetch Access::prefetch(ops::Operand operand, const Window& window) const {
  Prefetch prefetch = prefetch_[operand];
  prefetch.address += reinterpret_cast<std::uintptr_t>(in_place(operand, window).data);
  return prefetch;
}

}  // namespace softlight::cpu
