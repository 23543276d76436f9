// cross_entropy_with_gradient, on every schedule and with the planner's own plans.
#include "cuda/candidates.hpp"
#include "loss/cases.hpp"
#include "loss/fixture.hpp"

namespace softlight::test {
namespace {

LossCase in_one_pass(LossCase call) {
  call.one_pass = true;
  call.forward_only = false;
  if (call.is_reduced()) call.options.reduction = Reduction::sum;
  return call;
}

/// As a chunk of a projection makes it.
LossCase over_the_logits(const Shape& shape) {
  return {.scores = {.shape = shape, .dtype = DType::bf16, .in_place = true},
          .operands = {{Role::lse, {}}},
          .one_pass = true,
          .spoils_ignored = true};
}

class OnePass : public LossTest {
 protected:
  /// This target's share of the usual cross-entropies, every other one with a row mask.
  static std::vector<LossCase> share(const Target& sized) {
    std::vector<LossCase> calls;
    int index = 0;
    for (LossCase call : usual_losses(sized)) {
      if (call.loss != Loss::cross_entropy) continue;
      if (index % 2 == 1) call.operands[Role::row_mask] = {};
      if (takes(index++)) calls.push_back(in_one_pass(call));
    }
    return calls;
  }
};

TEST_P(OnePass, EveryFormulaAndOption) {
  for (const LossCase& call : share(target())) {
    const std::string route = check(call).route;
    check(with_hard_rows(call));
    if (!target().family || !call.scores.extras.empty()) continue;
    EXPECT_EQ(route.find("planned"), std::string::npos)
        << "this schedule cannot run " << text_of(call);
  }
}

// The target's logit must be read before any thread overwrites it, wherever it lies.
TEST_P(OnePass, InPlaceWithTheTargetAnywhere) {
  const std::int64_t width = target().width;
  LossCase call = over_the_logits({usual_rows, width});
  call.operands[Role::target] = {};
  check(laid_out(call, target()));
  for (std::int64_t row = 0; row < usual_rows; ++row) {
    const std::int64_t place = row * (width - 1) / (usual_rows - 1);
    call.operands[Role::target].values.push_back(static_cast<double>(place));
  }
  check(laid_out(call, target()));
  if (target().machine == Machine::cpu) return;
  call.operands[Role::target].values[1] = -1;
  call.operands[Role::target].values[2] = static_cast<double>(width);
  check(laid_out(call, target()));
}

INSTANTIATE_TEST_SUITE_P(, OnePass, ::testing::ValuesIn(schedule_targets()), target_name);

class UnreadRowsInOnePass : public OnePass {};

TEST_P(UnreadRowsInOnePass, ThatAreIgnoredOrMasked) {
  Target wide = target();
  if (wide.machine == Machine::cpu) wide.width = 6001;
  for (const LossCase& call : share(wide)) {
    const bool reads_ignored = call.has(Role::lse) || call.scores.options.empty == Empty::nan;
    if (!call.scores.in_place && (call.has(Role::row_mask) || !reads_ignored)) check(call, true);
  }
}

INSTANTIATE_TEST_SUITE_P(, UnreadRowsInOnePass, ::testing::ValuesIn(fenced_targets()), target_name);

class LongRowsInOnePass : public LossTest {};

TEST_P(LongRowsInOnePass, ServeAVocabulary) { check(over_the_logits({5, 50257})); }

INSTANTIATE_TEST_SUITE_P(, LongRowsInOnePass, ::testing::ValuesIn(machine_targets()), target_name);

class ClustersInOnePass : public LossTest {};

TEST_P(ClustersInOnePass, ParkRaggedRows) {
  bool has_clusters = true;
  bool was_forced = false;
  const auto choose = [&](const Problem& problem,
                          const cuda::DeviceInfo& device) -> std::optional<cuda::Plan> {
    has_clusters = device.max_cluster > 1;
    for (const cuda::Plan& plan : cuda::legal_plans(problem, device)) {
      if (family_of(plan) != Family::cluster || !plan.ragged || plan.parked < 2) continue;
      was_forced = true;
      return plan;
    }
    return std::nullopt;
  };
  LossCase call = over_the_logits({usual_rows, 4099});
  call.operands[Role::row_mask] = {};
  call.options = {.reduction = Reduction::sum, .label_smoothing = 0.1, .z_loss = 1e-4};
  const auto executor = gpu_executor(accelerator(), choose);
  EXPECT_EQ(LossTrial(call).run(*executor).fault, "");
  EXPECT_EQ(LossTrial(with_hard_rows(call)).run(*executor).fault, "");
  EXPECT_EQ(was_forced, has_clusters);
}

INSTANTIATE_TEST_SUITE_P(, ClustersInOnePass, ::testing::ValuesIn(accelerated_targets()),
                         target_name);

class PlannedOnePass : public LossTest {};

TEST_P(PlannedOnePass, ASumTakesAGradientForEachRow) {
  const LossOutcome outcome =
      check({.scores = {.shape = {3, 2}, .x = {.values = Values(6, 0)}},
             .options = {.reduction = Reduction::sum},
             .operands = {{Role::target, {.values = {0, -100, 1}}},
                          {Role::grad, {.values = {2, 3, 4}, .shape = Shape{3}}}},
             .one_pass = true});
  expect_near(outcome.of(Role::out), {std::log(4)});
  expect_near(outcome.of(Role::dx), {-1, 1, 0, 0, 2, -2});
}

TEST_P(PlannedOnePass, SumsSeveralGroupsOfRows) {
  for (const Shape& shape : {Shape{4201, 3}, {600, 301}}) {
    check({.scores = {.shape = shape,
                      .extras = {{Role::bias, {.shape = Shape{shape[1]}}},
                                 {Role::grad_bias, {}},
                                 {Role::temperature, {.shape = Shape{}}},
                                 {Role::grad_temperature, {}}}},
           .options = {.reduction = Reduction::sum},
           .operands = {{Role::row_mask, {}}},
           .one_pass = true,
           .spoils_ignored = true});
  }
}

TEST_P(PlannedOnePass, TakesArraysOfNoElements) {
  for (const Shape& shape : {Shape{0, 2}, {3, 0}, {0, 0}}) {
    for (const Targets targets : {Targets::classes, Targets::probabilities}) {
      LossCase call{.scores = {.shape = shape}, .targets = targets, .one_pass = true};
      check(call);
      call.options.reduction = Reduction::sum;
      check(call);
      call.operands = {{Role::lse, {}}};
      call.scores.extras = {{Role::bias, {.shape = Shape{shape[1]}}}, {Role::grad_bias, {}}};
      check(call);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PlannedOnePass, ::testing::ValuesIn(cheap_targets()), target_name);

TEST(OnePassOnCpu, TheSameBitsAtEveryThreadCount) {
  for (const Shape& shape : {Shape{3000, 67}, {2, 150001}}) {
    LossCase call = over_the_logits(shape);
    call.options.reduction = Reduction::sum;
    const LossTrial trial(call);
    const LossOutcome first = trial.run(*cpu_executor(nullptr, {.threads = 1}));
    EXPECT_EQ(first.fault, "");
    for (const int threads : {2, 7}) {
      EXPECT_TRUE(same_bits(first, trial.run(*cpu_executor(nullptr, {.threads = threads}))))
          << threads;
    }
  }
}

}  // namespace
}  // namespace softlight::test
