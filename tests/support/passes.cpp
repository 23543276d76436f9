#include "support/passes.hpp"

#include <algorithm>

namespace softlight::test {

std::vector<Problem> problems_of(const SummedGradients& gradients, void* scratch) {
  std::vector<Problem> problems;
  gradients.for_each_step(scratch, [&](const Problem& step) { problems.push_back(step); });
  return problems;
}

Passes::Passes(const Arguments& arguments)
    : problem_(describe(arguments.operation, arguments.arrays, arguments.options)) {
  const Problem described = problem_;
  simplify(problem_);
  if (!SummedGradients::are_needed(arguments.options)) return;
  steps_.emplace(described,
                 std::max<std::int64_t>(problem_.rows * problem_.width / arguments.turns, 1));
}

std::vector<Problem> Passes::problems(void* scratch) const {
  if (steps_) return problems_of(*steps_, scratch);
  if (problem_.rows == 0) return {};
  return {problem_};
}

HostArray make_scratch(std::size_t bytes) {
  return {DType::f16, {static_cast<std::int64_t>(bytes / 2)}, {.offset = 8}};
}

}  // namespace softlight::test
