// The CPU's ways with many picks a row: vectors of them, and a table of the classes.
#include "families/loss/cpu/many_picks.hpp"
#include "cpu/plan.hpp"
#include "loss/cases.hpp"
#include "loss/fixture.hpp"

namespace softlight::test {
namespace {

/// Wider than a tile of any kind, and with enough picks for a table.
constexpr std::int64_t wide = cpu::tuning::long_tile_bytes / 4 + 203;
constexpr std::int64_t tabled = wide / cpu::tuning::classes_as_dear_as_a_pick + 1;

class ManyPicks : public LossTest {
 protected:
  /// The usual losses that have several picks, and one in a narrow type.
  static std::vector<LossCase> calls_of(std::int64_t width, std::int64_t picks,
                                        bool transposed = false) {
    Target shaped = target();
    shaped.width = width;
    shaped.transposed = transposed;
    std::vector<LossCase> calls = usual_losses(shaped);
    std::erase_if(calls, [](LossCase& call) { return !call.operands[Role::target].shape; });
    const Shape shape{usual_rows, picks};
    for (LossCase& call : calls) call.operands[Role::target].shape = shape;
    calls.push_back({.scores = {.shape = {usual_rows, width}, .dtype = DType::bf16},
                     .loss = Loss::log_probs,
                     .operands = {{Role::target, {DType::i32, stepped(shape, 2), {}, shape}},
                                  {Role::grad, {.layout = test::transposed(shape)}}}});
    return calls;
  }
};

TEST_P(ManyPicks, InVectors) {
  constexpr std::int64_t least = cpu::least_vectorised_picks;
  for (const std::int64_t picks : {least - 1, least, least + 3, std::int64_t{1025}}) {
    for (const LossCase& call : calls_of(203, picks, picks == least)) check(call);
  }
}

TEST_P(ManyPicks, InATable) {
  for (const LossCase& call : calls_of(wide, tabled)) check(call);
  check(calls_of(wide, tabled, true)[0]);
}

TEST_P(ManyPicks, OfHardRows) {
  for (const LossCase& call : calls_of(203, 33)) check(with_hard_rows(call));
  for (const LossCase& call : calls_of(wide, tabled)) check(with_hard_rows(call));
}

TEST_P(ManyPicks, OnShards) {
  for (LossCase call : calls_of(wide + 100, tabled)) {
    call.shards = {100, 0, wide};
    check(call);
  }
}

TEST_P(ManyPicks, WithNoGradientOfTheirOwn) {
  LossCase call = calls_of(203, 33)[1];
  call.without_grad = true;
  check(call);
}

TEST_P(ManyPicks, GiveTheSameBitsOnAnyThreads) {
  const LossTrial trial(calls_of(wide, tabled)[1]);
  const LossOutcome alone = trial.run(*cpu_executor(nullptr, {.threads = 1}));
  EXPECT_EQ(alone.fault, "");
  EXPECT_TRUE(same_bits(alone, trial.run(*cpu_executor(nullptr, {.threads = 11}))));
}

TEST_P(ManyPicks, AreCheckedByEveryThread) {
  LossCase call = calls_of(7, 3001)[0];
  Values& classes = call.operands[Role::target].values;
  for (const std::int64_t place : {0L, 12 * 3001L + 17, usual_rows * 3001L - 1}) {
    classes.assign(usual_rows * 3001L, 6);
    classes[place] = 7;
    const std::string fault = LossTrial(call).run(*cpu_executor(nullptr, {.threads = 2})).fault;
    EXPECT_TRUE(fault.starts_with("index holds 7 in row " + std::to_string(place / 3001))) << fault;
  }
}

INSTANTIATE_TEST_SUITE_P(, ManyPicks, ::testing::Values(cpu_target()), target_name);

}  // namespace
}  // namespace softlight::test
