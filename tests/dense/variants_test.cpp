// Each way that a schedule has of sharing memory between threads, on inputs small enough for
// compute-sanitizer.
#include <algorithm>
#include <set>

#include "cuda/candidates.hpp"
#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

/// The choices in a plan that bring in other code.
auto variant_of(const cuda::Plan& plan) {
  return std::array{plan.ragged,      plan.parked > 0,       plan.turning,  plan.overwrites,
                    plan.repeats > 1, plan.team_warps() > 1, plan.parts > 1};
}

class EveryVariant : public OnEverySchedule {
 protected:
  /// Runs one plan of each variant that `wanted` accepts, and says how many that were.
  template <class Wanted>
  int check_variants(const DenseCall& call, const Wanted& wanted) {
    std::set<decltype(variant_of({}))> met;
    for (;;) {
      bool is_first_step = true;
      CudaBackend backend(accelerator(), [&](const Problem& problem, const auto& device) {
        std::optional<cuda::Plan> chosen;
        if (!std::exchange(is_first_step, false)) return chosen;
        for (const cuda::Plan& plan : cuda::legal_plans(problem, device)) {
          if (family_of(plan) != target().family || !wanted(plan)) continue;
          if (met.contains(variant_of(plan))) continue;
          if (!chosen || (chosen->packs > 8 && plan.packs < chosen->packs)) chosen = plan;
        }
        if (chosen) met.insert(variant_of(*chosen));
        return chosen;
      });
      const Outcome outcome = Trial(arranged(call)).run(backend);
      if (!outcome.ran) return static_cast<int>(met.size());
      EXPECT_EQ(outcome.fault, "");
    }
  }

  int check_variants(const DenseCall& call) {
    return check_variants(call, [](const cuda::Plan&) { return true; });
  }
};

TEST_P(EveryVariant, OfASoftmax) {
  EXPECT_GT(check_variants({.shape = {usual_rows, 1101}, .dtype = DType::bf16}), 1);
}

TEST_P(EveryVariant, OfAGradient) {
  EXPECT_GT(check_variants({.form = forms::log_from_x, .shape = {usual_rows, 203}}), 1);
}

TEST_P(EveryVariant, ThatTakesItsTurnsInALoop) {
  const DenseCall call{.form = forms::softmax_from_y,
                       .shape = {usual_rows, 200},
                       .extras = {{Role::bias, {.shape = Shape{200}}}, {Role::grad_bias, {}}}};
  const int count = check_variants(call, [](const cuda::Plan& plan) { return plan.turning; });
  EXPECT_EQ(count > 0,
            target().family != Family::split && target().family != Family::split_columns);
}

INSTANTIATE_TEST_SUITE_P(, EveryVariant, ::testing::ValuesIn(costly_family_targets()),
                         name_of_target);

}  // namespace
}  // namespace softlight::test
