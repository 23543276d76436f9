// Computes the sum or the mean of one value a row, from the terms of groups of rows.
#pragma once

#include "core/diagnostics.hpp"
#include "cpu/scalars.hpp"

namespace softlight::cpu {

using LossTerms = ops::LossTerms<double>;

/// Adds `terms(index)` up as a tree.
template <class Terms>
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the count
LossTerms add_up(std::int64_t begin, std::int64_t end, const Terms& terms) {
  constexpr int leaf = 8;
  if (end - begin > leaf) {
    const std::int64_t middle = begin + (end - begin) / 2;
    return add_up(begin, middle, terms) + add_up(middle, end, terms);
  }
  LossTerms sum;
  for (std::int64_t index = begin; index < end; ++index) sum = sum + terms(index);
  return sum;
}

inline void add_groups(const ops::LossTotal& total, const LossTerms* sums, std::int64_t groups) {
  if (prints_plans()) print_plan("cpu", describe_total(groups), "threads=1");
  ops::store_total<ScalarMath, HostMemory>(
      total, add_up(0, groups, [sums](std::int64_t group) { return sums[group]; }));
}

}  // namespace softlight::cpu
