// The table of sparse kernels. This file is compiled once for each instruction set.
#include "families/sparse/cpu/segment_kernel.hpp"
#include "families/sparse/cpu/table_kernel.hpp"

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

// The compiler vectorises these two.

void widen(const std::int32_t* __restrict from, Index count, Index* __restrict to) {
  for (Index at = 0; at < count; ++at) to[at] = from[at];
}

std::uint64_t largest(const Index* positions, Index count) {
  const auto with = [&](std::uint64_t most, Index at) SOFTLIGHT_LAMBDA {
    const auto position = static_cast<std::uint64_t>(positions[at]);
    return position > most ? position : most;
  };
  // Two halves side by side, since one chain of comparisons would set the pace.
  const Index half = count / 2;
  std::uint64_t low = 0;
  std::uint64_t high = count > 0 ? with(0, count - 1) : 0;
  for (Index at = 0; at < half; ++at) {
    low = with(low, at);
    high = with(high, half + at);
  }
  return low > high ? low : high;
}

/// A bit for each of a vector's worth of positions: whether `left` is above `right` there.
SOFTLIGHT_INLINE std::uint64_t above(const Index* left, const Index* right) {
#ifdef __AVX512F__
  return _mm512_cmpgt_epi64_mask(_mm512_loadu_si512(left), _mm512_loadu_si512(right));
#elif defined(__AVX2__)
  return _mm256_movemask_pd(__m256d(load(left) > load(right)));
#else
  return (left[0] > right[0] ? 1 : 0) | (left[1] > right[1] ? 2 : 0);
#endif
}

void compare(const Index* positions, int count, sparse::KeySteps& steps) {
  constexpr int word = sparse::KeySteps::word;
  for (int first = 0; first < count; first += word, positions += word) {
    std::uint64_t rises = 0;
    std::uint64_t falls = 0;
    if (first + word <= count) {
      // This is the first kernel to read an array, so it prefetches for the next tile.
      const auto ahead =
          reinterpret_cast<std::uintptr_t>(positions) + sparse::tile_entries * sizeof(Index);
#pragma GCC unroll 8
      for (int at = 0; at < word; at += lanes<Index>) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + at * sizeof(Index)), 0, 3);
        rises |= above(positions + at + 1, positions + at) << at;
        falls |= above(positions + at, positions + at + 1) << at;
      }
    } else {
      for (int at = 0; first + at < count; ++at) {
        rises |= static_cast<std::uint64_t>(positions[at + 1] > positions[at]) << at;
        falls |= static_cast<std::uint64_t>(positions[at] > positions[at + 1]) << at;
      }
    }
    steps.differs[first / word] |= rises | falls;
    steps.falls[first / word] = (steps.falls[first / word] & ~rises) | falls;
  }
}

int list_heads(const sparse::KeySteps& steps, std::int32_t* heads) {
  constexpr int word = sparse::KeySteps::word;
  constexpr int burst = 8;  // Most words take one round, and so no branch that is hard to guess.
  int count = 0;
  for (int first = 0; first < sparse::tile_entries; first += word) {
    std::uint64_t bits = steps.differs[first / word];
    std::int32_t* to = heads + count;
    count += __builtin_popcountll(bits);
    for (; bits != 0; to += burst) {
#pragma GCC unroll 8
      for (int at = 0; at < burst; ++at, bits &= bits - 1) {
        to[at] = first + __builtin_ctzll(bits | std::uint64_t{1} << (word - 1));
      }
    }
  }
  return count;
}

}  // namespace

constinit const sparse::SparseKernels sparse_kernels{for_recipe, widen, largest, compare,
                                                     list_heads};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
