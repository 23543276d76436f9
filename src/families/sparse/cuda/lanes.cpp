#include "families/sparse/cuda/lanes.hpp"

#include <algorithm>
#include <cstdlib>

namespace softlight::cuda::segmented {
namespace {

/// Each lane gets blocks of its own where entries lie closer together than lanes do, unless they
/// are too few to fill one.
int choose_width(const Axis& fastest, const sparse::Values& values, Index entries, int size) {
  constexpr int few_entries = 512;
  constexpr int long_enough = 64;  // bytes in one piece: any more would only shorten the tile
  const bool entries_closer =
      std::abs(values.entry_stride[ops::out]) < std::abs(fastest.stride[ops::out]);
  if (entries_closer && entries > few_entries) return 1;
  return fastest.size <= warp_size ? static_cast<int>(fastest.size) : long_enough / size;
}

}  // namespace

ValueArguments describe_values(const sparse::Values& values, Index entries, Plan& plan) {
  const Axis& fastest = *std::ranges::min_element(values.lanes, {}, [](const Axis& axis) {
    return std::pair(axis.size == 1, std::abs(axis.stride[ops::out]));
  });
  plan.width =
      choose_width(fastest, values, entries, size_of(type_of(values.buffers[ops::out].dtype)));

  ValueArguments arguments{};
  arguments.entries = entries;
  arguments.neighbours = fastest.size;
  arguments.bundles = 1;
  for (int operand = 0; operand < ops::main_operand_count; ++operand) {
    const Buffer& buffer = values.buffers[operand];
    if (!buffer.present) continue;
    plan.type[operand] = type_of(buffer.dtype);
    const int size = size_of(plan.type[operand]);
    const Index stride = values.entry_stride[operand];
    arguments.data[operand] = static_cast<char*>(buffer.data);
    arguments.entry_stride[operand] = stride * size;
    arguments.lane_stride[operand] = fastest.stride[operand] * size;
    arguments.flat[operand] =
        stride == plan.width &&
        (plan.width == 1 || (fastest.size == plan.width && fastest.stride[operand] == 1));
  }

  const auto add_axis = [&](const Axis& axis, int step) {
    LaneAxis& added = arguments.axes[arguments.axis_count++];
    added.size = ceil_divide(axis.size, step);
    added.divider = make_divider(added.size);
    for (int operand = 0; operand < ops::main_operand_count; ++operand) {
      added.stride[operand] = axis.stride[operand] * step * size_of(plan.type[operand]);
    }
    arguments.bundles *= added.size;
  };
  add_axis(fastest, plan.width);
  for (const Axis& axis : values.lanes) {
    if (&axis != &fastest) add_axis(axis, 1);
  }
  arguments.by_bundles = make_divider(arguments.bundles);
  return arguments;
}

ValueArguments describe_values(const sparse::SegmentProblem& problem, Plan& plan) {
  plan.recipe = {.formula = problem.recipe.formula, .greedy = problem.recipe.greedy};
  plan.real = type_of(problem.real);
  ValueArguments arguments = describe_values(problem.values, problem.segments.keys.entries, plan);
  const auto& [gain, sharpness, slope, empty_fill] = problem.coefficients;
  arguments.wide = problem.coefficients;
  arguments.narrow = {static_cast<float>(gain), static_cast<float>(sharpness),
                      static_cast<float>(slope), static_cast<float>(empty_fill)};
  return arguments;
}

}  // namespace softlight::cuda::segmented
