// A checked selection, and how each back end runs it.
#pragma once

#include <string>

#include "core/problem.hpp"
#include "families/selection/maths/selection.hpp"
#include "softlight/selection.hpp"

namespace softlight {

struct SelectionCall {
  /// Throws Error for any call that is not allowed.
  SelectionCall(Selection selection, const SelectionArrays& arrays,
                const SelectionOptions& options);

  [[nodiscard]] std::string describe() const;

  selection::Kind kind;
  /// `out` is truncated_softmax's result or dx, and `grad` the gradient of that result. The rest of
  /// the family's operands are in maths/selection.hpp.
  Problem rows;
  selection::Numbers<double> numbers{};
  selection::Settings settings{};
};

/// Throws unless topk_softmax can take `k` of so many classes.
void check_k(std::int64_t k, std::int64_t width);

namespace cpu {

struct InstructionSet;

void run(const SelectionCall& call, const Context& context, const InstructionSet& set);

}  // namespace cpu

namespace cuda {

class Registry;
struct Spread;

/// topk_softmax takes the router kernel if a `forced` spread fits in one warp and does not park.
void run(const SelectionCall& call, Registry& registry, void* stream,
         const Spread* forced = nullptr);

}  // namespace cuda
}  // namespace softlight
