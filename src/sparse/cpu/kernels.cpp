// The table of sparse kernels. This file is compiled once for each instruction set.
#include "sparse/cpu/segment_kernel.hpp"
#include "sparse/cpu/table_kernel.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {
namespace {

using ops::Formula;
using ops::Recipe;

template <class Kernel>
constexpr sparse::TableKernels table_kernels{Kernel::raise,      Kernel::add,
                                             Kernel::finish,     Kernel::emit,
                                             Kernel::sum_fields, Kernel::finish_fields};

template <class T, Recipe recipe>
constexpr sparse::SegmentKernels kernels_of{
    SegmentKernel<T, recipe>::normalise, SegmentKernel<T, recipe>::reduce_part,
    SegmentKernel<double, recipe>::merge_parts, SegmentKernel<T, recipe>::emit_part,
    table_kernels<TableKernel<recipe>>};

template <Formula formula, bool greedy = false>
const sparse::SegmentKernels& in_type(bool in_f64) {
  constexpr Recipe recipe{.formula = formula, .greedy = greedy};
  return in_f64 ? kernels_of<double, recipe> : kernels_of<float, recipe>;
}

const sparse::SegmentKernels& for_recipe(Recipe recipe, bool in_f64) {
  switch (recipe.formula) {
    case Formula::softmax:
      return recipe.greedy ? in_type<Formula::softmax, true>(in_f64)
                           : in_type<Formula::softmax>(in_f64);
    case Formula::log_softmax:
      return in_type<Formula::log_softmax>(in_f64);
    case Formula::softmax_grad_from_x:
      return recipe.greedy ? in_type<Formula::softmax_grad_from_x, true>(in_f64)
                           : in_type<Formula::softmax_grad_from_x>(in_f64);
    case Formula::log_softmax_grad_from_x:
      return in_type<Formula::log_softmax_grad_from_x>(in_f64);
    case Formula::softmax_grad_from_y:
      return in_type<Formula::softmax_grad_from_y>(in_f64);
    default:
      return in_type<Formula::log_softmax_grad_from_y>(in_f64);
  }
}

// The compiler vectorises these three.

void widen(const std::int32_t* __restrict from, Index count, Index* __restrict to) {
  for (Index at = 0; at < count; ++at) to[at] = from[at];
}

std::uint64_t largest(const Index* positions, Index count) {
  std::uint64_t most = 0;
  for (Index at = 0; at < count; ++at) {
    const auto position = static_cast<std::uint64_t>(positions[at]);
    most = position > most ? position : most;
  }
  return most;
}

void compare(const Index* __restrict positions, Index count, std::int8_t* __restrict steps) {
  for (Index at = 0; at < count; ++at) {
    const auto step = static_cast<std::int8_t>(static_cast<int>(positions[at + 1] > positions[at]) -
                                               static_cast<int>(positions[at + 1] < positions[at]));
    steps[at] = step != 0 ? step : steps[at];
  }
}

}  // namespace

constinit const sparse::SparseKernels sparse_kernels{for_recipe, widen, largest, compare};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
