// Runs the dense steps of one call on the CPU or on a GPU, for any family.
#pragma once

#include <cstdint>
#include <vector>

#include "core/workspace.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "cuda/planner.hpp"
#include "cuda/runner.hpp"

namespace softlight {

/// For SummedGradients. A GPU needs a few waves of rows at once. A CPU gains if the terms stay in
/// its cache.
inline std::int64_t least_terms(const Context& context) {
  return std::int64_t{1} << (on_gpu(context) ? 22 : 18);
}

class Engine {
 public:
  explicit Engine(const Context& context) : context_(context) {}

  [[nodiscard]] const Context& context() const { return context_; }

  /// The context's GPU, which is not opened before a step needs it.
  cuda::Runner& runner() {
    if (runner_ == nullptr) runner_ = &cuda::runner_for(context_);
    return *runner_;
  }

  /// The dry run plans a GPU's step, and the real one, which must bring the same steps in the same
  /// order, uses that plan. The plan is valid for scratch memory at any address that Scratch can
  /// give.
  const cuda::Plan& plan(const Problem& problem, Scratch scratch) {
    if (!scratch.is_dry()) return plans_[done_++];
    return plans_.emplace_back(cuda::make_plan(problem, runner().device()));
  }

  void run(const Problem& problem, Scratch scratch) {
    if (!on_gpu(context_)) {
      for (std::int64_t turn = 0; turn < problem.turns.size && !scratch.is_dry(); ++turn) {
        cpu::run(one_turn(problem, turn), context_);
      }
      return;
    }
    runner().run(problem, plan(problem, scratch), context_.stream, scratch);
  }

 private:
  const Context& context_;
  cuda::Runner* runner_ = nullptr;
  std::vector<cuda::Plan> plans_;
  std::size_t done_ = 0;
};

}  // namespace softlight
