// Rows that `row_mask` leaves out give 0, have no gradient and do not count, whatever they hold.
#include "loss/cases.hpp"
#include "loss/fixture.hpp"

namespace softlight::test {
namespace {

LossCase with_row_mask(LossCase call) {
  call.operands[Role::row_mask] = {};
  call.spoils_ignored = true;
  return call;
}

class RowMask : public LossTest {
 protected:
  /// This target's share of the usual losses, with a mask. The emulation takes every other one.
  static std::vector<LossCase> share(const Target& sized) {
    const std::vector<LossCase> usual = usual_losses(sized);
    std::vector<LossCase> calls;
    for (int index = 0; index < std::ssize(usual); ++index) {
      const bool is_taken =
          is_emulated() && effort() == 1 ? index == 2 * target().turn : takes(index);
      if (is_taken) calls.push_back(with_row_mask(usual[index]));
    }
    return calls;
  }
};

TEST_P(RowMask, EveryFormulaAndOption) {
  for (const LossCase& call : share(target())) {
    check(call);
    check(with_hard_rows(call));
  }
}

INSTANTIATE_TEST_SUITE_P(, RowMask, ::testing::ValuesIn(schedule_targets()), target_name);

class RowMaskOnShards : public RowMask {};

TEST_P(RowMaskOnShards, EveryFormulaAndOption) {
  Target whole = target();
  whole.width *= 2;
  for (LossCase call : share(whole)) {
    call.shards = {target().width, 0, target().width};
    check(call);
  }
}

/// The per-row step does most of this, so one emulated schedule will do.
std::vector<Target> shard_targets() {
  std::vector<Target> targets = schedule_targets();
  std::erase_if(targets, [](const Target& target) {
    return target.machine == Machine::emulation && effort() == 1 && target.turn > 0;
  });
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, RowMaskOnShards, ::testing::ValuesIn(shard_targets()), target_name);

class UnreadMaskedRows : public RowMask {};

// Unlike ignored rows, also beside lse, entropy, soft targets and Empty::nan.
TEST_P(UnreadMaskedRows, InAnyLoss) {
  Target wide = target();
  if (wide.machine == Machine::cpu) wide.width = 6001;
  for (LossCase call : share(wide)) {
    call.scores.in_place = false;
    check(call, true);
  }
}

INSTANTIATE_TEST_SUITE_P(, UnreadMaskedRows, ::testing::ValuesIn(fenced_targets()), target_name);

class PlannedRowMask : public LossTest {};

TEST_P(PlannedRowMask, GivesKnownValues) {
  const LossOutcome outcome =
      check({.scores = {.shape = {3, 2}, .x = {.values = {nan, inf, 0, 0, 0, 0}}},
             .options = {.reduction = Reduction::mean},
             .operands = {{Role::target, {.values = {9, 1, -100}}},
                          {Role::row_mask, {.values = {0, 1, 1}}},
                          {Role::lse, {}},
                          {Role::grad, {.values = {2}}}}});
  expect_near(outcome.of(Role::out), {std::log(2)});
  expect_near(outcome.of(Role::lse), {0, std::log(2), std::log(2)});
  expect_near(outcome.of(Role::dx), {0, 0, 1, -1, 0, 0});
}

TEST_P(PlannedRowMask, LeavesNothingToCount) {
  for (const Empty empty : {Empty::zero, Empty::nan}) {
    for (const Shape& shape : {Shape{0, 2}, {3, 0}, {2, 2}, {2, 300}}) {
      for (const Targets targets : {Targets::classes, Targets::probabilities}) {
        check({.scores = {.shape = shape, .options = {.empty = empty}},
               .targets = targets,
               .options = {.reduction = Reduction::mean},
               .operands = {{Role::row_mask, {.values = {0}, .shape = Shape{}}}},
               .spoils_ignored = true});
      }
    }
  }
}

TEST_P(PlannedRowMask, OverManyPicks) {
  for (const std::int64_t picks : {9, 65, 300}) {
    check(with_row_mask({.scores = {.shape = {12, 203}, .in_place = true},
                         .loss = Loss::log_probs,
                         .operands = {{Role::target, {.shape = Shape{12, picks}}},
                                      {Role::entropy, {}},
                                      {Role::grad_entropy, {}}}}));
  }
}

INSTANTIATE_TEST_SUITE_P(, PlannedRowMask, ::testing::ValuesIn(cheap_targets()), target_name);

}  // namespace
}  // namespace softlight::test
