#include "cuda/runner.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "cuda/device/arguments.hpp"
#include "cuda/fitting.hpp"
#include "cuda/kernel_source.hpp"
#include "cuda/staging.hpp"

namespace softlight::cuda {
namespace {

AxisArguments* describe(std::span<const Axis> axes, AxisArguments* next) {
  for (const Axis& axis : axes) {
    const bool slowest = &axis == &axes.back();  // nothing is divided by its size
    *next = {axis.size, slowest ? Divider{} : make_divider(axis.size), {}};
    std::ranges::copy(axis.stride, (next++)->stride);
  }
  return next;
}

/// Positions of a row for each block that shares it.
std::int64_t piece_length(const Problem& problem, const Plan& plan) {
  if (plan.split) {
    return ceil_divide(ceil_divide(problem.width, plan.tile()), plan.parts) * plan.tile();
  }
  if (plan.cluster == 1) return plan.tile();
  // Even pieces that start on cache lines. Any team in a cluster holds a multiple of the grain.
  std::int64_t grain = plan.schedule == Schedule::columns || plan.across > 1 ? 1 : 64;
  if (plan.by_lines) grain = positions_in_a_step(problem, plan);
  const std::int64_t in_packs = problem.width - problem.width % plan.pack_positions();
  // Never 0, or every block would take itself for the first, which holds a ragged row's ends.
  return std::max<std::int64_t>(1, ceil_divide(in_packs, plan.cluster * grain)) * grain;
}

DropoutArguments describe(const DropoutRule& rule) {
  return {rule.philox.seed, rule.philox.offset, static_cast<const char*>(rule.data), rule.stride,
          rule.threshold};
}

ops::LossNumbers<float> narrow_loss(const ops::LossNumbers<double>& numbers) {
  const auto& [first, second, third] = numbers;
  return {static_cast<float>(first), static_cast<float>(second), static_cast<float>(third)};
}

}  // namespace

void describe(const Problem& problem, const Plan& plan, HostArguments& arguments) {
  for (int operand = 0; operand < ops::operand_count; ++operand) {
    const Buffer& buffer = problem.buffers[operand];
    const bool counts = plan.type[operand] == Type::counter;
    arguments.data[operand] = counts ? std::bit_cast<void*>(buffer.origin) : buffer.data;
  }
  arguments.wide = {problem.coefficients, problem.extras, problem.loss};
  arguments.narrow = {narrow(problem.coefficients), narrow(problem.extras),
                      narrow_loss(problem.loss)};
  arguments.dropout = describe(problem.dropout);
  arguments.lower = problem.band.lower;
  arguments.upper = problem.band.upper;
  arguments.accumulate_side = problem.accumulate_side;
  arguments.start = problem.start;
  arguments.records = problem.records;
  arguments.picks = problem.picks;
  arguments.rows = problem.rows;
  arguments.width = problem.width;
  arguments.piece = piece_length(problem, plan);
  arguments.parts = plan.parts;
  if (plan.by_lines) arguments.lines = static_cast<int>(plan.step() / problem.row[0].size);
  if (plan.has_stretches()) {
    arguments.stretch = stretch_of(problem, plan);
    arguments.tiles = ceil_divide(arguments.stretch, plan.block_rows());
    arguments.by_tiles = make_divider(arguments.tiles);
  }
  AxisArguments* turns = describe(problem.batch, describe(problem.row, arguments.axes));
  if (plan.turning) describe(std::span(&problem.turns, 1), turns);
}

Divider make_divider(std::int64_t divisor) {
  if (divisor <= 1) return {0, 0};
  const auto wide = static_cast<std::uint64_t>(divisor);
  const int shift = static_cast<int>(std::bit_width(wide - 1));
  const __uint128_t excess = (std::uint64_t{1} << shift) - wide;
  return {static_cast<std::uint64_t>((excess << 64) / wide) + 1, shift};
}

void launch_in_grids(const Kernel& kernel, std::int64_t blocks, int cluster,
                     const DeviceInfo& device, const void* arguments, HostArguments& rows,
                     void* stream) {
  const std::int64_t most = device.max_grid & -std::int64_t{cluster};
  for (std::int64_t first = 0; first < blocks; first += most) {
    rows.first_block = first;
    kernel.launch(std::min(most, blocks - first), arguments, stream);
  }
}

std::size_t Runner::workspace_size(const Problem& problem, const Plan& plan) {
  if (plan.parts == 1 || !plan.summarises()) return 0;
  const std::int64_t rows = row_groups(problem, plan) * plan.team_rows();
  return static_cast<std::size_t>(rows) * plan.parts * plan.wire_bytes();
}

void Runner::run(const Problem& problem, const Plan& plan, const Context& context) {
  void* workspace = acquire_workspace(context.workspace, workspace_size(problem, plan));
  registry_.report([&] { return std::pair(softlight::to_string(problem), to_string(plan)); });
  if (plan.turning || problem.turns.size == 1)
    return launch(problem, plan, workspace, context.stream);
  for (std::int64_t turn = 0; turn < problem.turns.size; ++turn) {
    launch(one_turn(problem, turn), plan, workspace, context.stream);
  }
}

void Runner::run(const Problem& problem, const Plan& plan, void* stream, Scratch scratch) {
  const std::size_t size = workspace_size(problem, plan);
  void* workspace = scratch.take(size);
  if (!scratch.is_dry()) run(problem, plan, {.stream = stream, .workspace = {workspace, size}});
}

void Runner::draw_mask(const MaskProblem& problem, const Context& context) {
  constexpr int blocks_for_a_multiprocessor = 64;  // enough waves to hide a partial last one
  const std::int64_t blocks = std::min(
      {ceil_divide(problem.elements, std::int64_t{mask_block_threads} * ops::draws_in_a_block),
       std::int64_t{device_.multiprocessors} * blocks_for_a_multiprocessor, device_.max_grid});
  const MaskArguments arguments{describe(problem.rule),
                                static_cast<char*>(problem.out),
                                problem.elements,
                                blocks * mask_block_threads,
                                problem.rule.kind == ops::Dropout::drawn_from_array,
                                problem.packed};
  registry_.report([&] {
    return std::pair("dropout_mask, " + std::to_string(problem.elements) + " elements",
                     "blocks=" + std::to_string(blocks));
  });
  registry_.mask_kernel().launch(blocks, &arguments, context.stream);
}

void Runner::launch(const Problem& problem, const Plan& plan, void* workspace, void* stream) {
  HostArguments arguments;  // not zeroed: the kernel takes only the axes that are filled in
  arguments.workspace = workspace;
  describe(problem, plan, arguments);
  const Kernel& kernel = registry_.kernel(plan);

  const auto launch_phase = [&](Phase phase, int pieces) {
    arguments.phase = phase;
    arguments.pieces = pieces;
    arguments.by_pieces = make_divider(plan.split ? pieces : 1);
    launch_in_grids(kernel, row_groups(problem, plan) * pieces, plan.cluster, device_, &arguments,
                    arguments, stream);
  };
  if (plan.parts == 1 || !plan.summarises()) {
    launch_phase(Phase::both, plan.cluster * plan.parts);
  } else {
    launch_phase(Phase::summarise, plan.parts);
    launch_phase(Phase::finish, plan.recipe.writes_elements() ? plan.parts : 1);
  }
}

}  // namespace softlight::cuda
