// A checked divergence, and how each back end runs it.
#pragma once

#include <optional>
#include <string>

#include "core/maths/total.hpp"
#include "core/problem.hpp"
#include "core/workspace.hpp"
#include "families/divergence/maths/divergence.hpp"
#include "softlight/divergence.hpp"

namespace softlight {

/// For a shorter row, summing it again is quicker than writing and reading its record.
inline constexpr std::int64_t least_recorded_classes = 256;

struct DivergenceCall {
  /// Throws Error for any call that is not allowed.
  DivergenceCall(Divergence divergence, const DivergenceArrays& arrays,
                 const DivergenceOptions& options);

  /// The student or the teacher as a problem of its own, with its gradient as `out`.
  [[nodiscard]] Problem side(bool is_teacher) const;

  /// Whether the call needs the second pass, which sums the terms.
  [[nodiscard]] bool measures() const;
  [[nodiscard]] bool writes_gradients() const { return rows.has(ops::out) || rows.has(ops::side); }
  [[nodiscard]] bool has_total() const { return total.kind != ops::LossTotal::Kind::none; }
  [[nodiscard]] std::string describe() const;

  ops::DivergenceKind kind;
  ops::DivergenceNumbers<double> numbers{};
  /// `source` is the student and `grad` the teacher, with `out` and `side` for their gradients.
  /// `lse` gets each row's value, and `grad_lse` is its gradient. The finish stage reads `record`,
  /// and any other writes it. The coefficients are the student's.
  Problem rows;
  ops::LossTotal total;
  /// For a mean: the factor of `grad_lse` that the forward call saved.
  const void* mean_factor = nullptr;
};

namespace cpu {

struct InstructionSet;

void run(const DivergenceCall& call, const Context& context, const InstructionSet& set);

}  // namespace cpu

namespace cuda {

class Registry;
struct Spread;

/// A dry run only takes the scratch memory.
void run(const DivergenceCall& call, Registry& registry, void* stream, Scratch scratch,
         const Spread* forced = nullptr);

}  // namespace cuda
}  // namespace softlight
