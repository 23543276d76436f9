// Losses and their gradients, on every schedule and with the planner's own plans.
#include "loss/cases.hpp"
#include "loss/fixture.hpp"

namespace softlight::test {
namespace {

class Losses : public LossTest {
 protected:
  /// This target's share of the first `count` usual losses.
  static std::vector<LossCase> share(std::size_t count = SIZE_MAX) {
    std::vector<LossCase> calls;
    int index = 0;
    for (const LossCase& call : usual_losses(target())) {
      if (std::cmp_less(index, count) && takes(index)) calls.push_back(call);
      ++index;
    }
    return calls;
  }
};

TEST_P(Losses, EveryFormulaAndOption) {
  for (const LossCase& call : share()) {
    const std::string route = check(call).route;
    if (!target().family || !call.scores.extras.empty()) continue;
    EXPECT_EQ(route.find("planned"), std::string::npos)
        << "this schedule cannot run " << text_of(call);
  }
}

TEST_P(Losses, HardRows) {
  for (const LossCase& call : share()) check(with_hard_rows(call));
}

// The bound grows with the size of a scaled score, so it would let any value pass here.
TEST_P(Losses, TheExponentAtAHugeMaximumIsZero) {
  LossCase call = usual_losses(target())[0];
  const std::int64_t rows = call.scores.shape[0];
  const std::int64_t width = call.scores.shape[1];
  call.scores.options.scale = 0.1;
  call.scores.x.values.assign(rows * width, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t place = row * (width - 1) / (rows - 1);
    call.scores.x.values[row * width + place] = 1.1e12;
    call.operands[Role::target].values.push_back(static_cast<double>(place));
  }
  const LossOutcome outcome = check(call);
  EXPECT_EQ(outcome.of(Role::out), Values(rows, 0));
  EXPECT_EQ(outcome.of(Role::dx), Values(rows * width, 0));
}

TEST_P(Losses, TheSameBitsOnEveryRun) {
  for (const LossCase& call : share(family_count)) EXPECT_TRUE(same_bits(check(call), check(call)));
}

// The counts lie beside those at which more threads share a row's picks. Classes repeat.
TEST_P(Losses, ManyPicks) {
  for (const std::int64_t picks : {9, 65, 300}) {
    const Shape shape{5, target().width};
    LossCase call{.scores = {.shape = shape, .dtype = DType::bf16, .in_place = true},
                  .loss = Loss::log_probs,
                  .operands = {{Role::target, {.shape = Shape{shape[0], picks}}}}};
    // The first row has a peak, which it picks again and again.
    const HostArrays usual = make_arrays(call);
    Values& logits = call.scores.x.values = usual.at(Role::x).values();
    Values& classes = call.operands[Role::target].values = usual.at(Role::target).values();
    logits[7] = 40;
    for (std::int64_t pick = 0; pick < picks; pick += 4) classes[pick] = 7;
    check(laid_out(call, target()));
  }
}

// At an odd width and offset, so that the single elements at a row's ends are picked too.
TEST_P(Losses, EveryClassIsPickedTwice) {
  const std::int64_t width = target().width | 1;
  const Layout odd{.offset = 3};
  LossCase call{.scores = {.shape = {3, width}, .x = {.layout = odd}, .out = {.layout = odd}},
                .loss = Loss::log_probs,
                .operands = {{Role::target, {.shape = Shape{3, 2 * width}}}}};
  Values& classes = call.operands[Role::target].values;
  for (std::int64_t pick = 0; pick < 6 * width; ++pick)
    classes.push_back(static_cast<double>(pick % width));
  check(laid_out(call, target()));
}

TEST_P(Losses, AClassOutOfRangeSpoilsOnlyItsRowOrIsRefused) {
  const auto width = static_cast<double>(target().width);
  for (LossCase call : share(family_count)) {
    if (call.targets != Targets::classes) continue;
    call.options.reduction = Reduction::none;
    const HostArray usual = make_arrays(call).at(Role::target);
    // In i64, the last two have the low word of a good class.
    const bool wide = usual.dtype() == DType::i64;
    for (const double bad : {width, -1.0, wide ? 0x1p32 : 0x1p31 - 1, wide ? -0x1p63 : -0x1p31}) {
      Values& classes = call.operands[Role::target].values = usual.values();
      classes[1] = classes.back() = bad;
      if (target().machine != Machine::cpu) {
        check(call);
        continue;
      }
      const std::string fault = LossTrial(call).run(*executors()[0]).fault;
      EXPECT_TRUE(fault.starts_with(call.loss == Loss::log_probs ? "index" : "target")) << fault;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Losses, ::testing::ValuesIn(schedule_targets()), target_name);

class UnreadRows : public Losses {};

TEST_P(UnreadRows, ThatAreIgnored) {
  Target wide = target();
  if (wide.machine == Machine::cpu) wide.width = 6001;
  int index = 0;
  for (const LossCase& call : usual_losses(wide)) {
    const bool reads_all = call.targets != Targets::classes || call.has(Role::lse) ||
                           call.has(Role::entropy) || call.scores.options.empty == Empty::nan;
    if (takes(index) && !reads_all && !call.scores.in_place) check(call, true);
    ++index;
  }
  if (wide.machine == Machine::emulation) check(usual_losses(wide)[0], true);
}

INSTANTIATE_TEST_SUITE_P(, UnreadRows, ::testing::ValuesIn(fenced_targets()), target_name);

class PlannedLosses : public LossTest {};

TEST_P(PlannedLosses, AnIgnoredRowBesideACountedOne) {
  const LossOutcome outcome = check(
      {.scores = {.shape = {2, 2}, .x = {.values = {0, 0, 0, 0}}},
       .operands = {{Role::target, {.values = {-100, 1}}}, {Role::grad, {.values = {0, 2}}}}});
  expect_near(outcome.of(Role::dx), {0, 0, 1, -1});
}

// These hold the reference itself to torch.nn.functional.cross_entropy.
TEST_P(PlannedLosses, WeightsAndSmoothingMeanWhatPyTorchMeans) {
  LossCase call{.scores = {.shape = {3, 3}, .x = {.values = {1, 2, 4, 0, 1, 0, -1, 3, 2}}},
                .options = {.reduction = Reduction::mean, .label_smoothing = 0.25},
                .operands = {{Role::target, {.values = {2, -100, 0}}},
                             {Role::weight, {.values = {0.5, 1, 2}}},
                             {Role::grad, {.values = {1}}}}};
  const LossOutcome hard = check(call);
  expect_near(hard.of(Role::out), {1.058806});
  expect_near(hard.of(Role::dx),
              {0.0134405, 0.0485066, -0.0619471, 0, 0, 0, -0.1631432, 0.1590398, 0.0041034});
  call.targets = Targets::probabilities;
  call.operands[Role::target].values = {0.25, 0.25, 0.5, 0, 1, 0, 0.5, 0, 0.25};
  const LossOutcome soft = check(call);
  expect_near(soft.of(Role::out), {1.230879});
  expect_near(soft.of(Role::dx), {-0.0266136, -0.0399209, 0.0665345, 0.0597019, -0.0777372,
                                  0.0180353, -0.0726269, 0.1776206, -0.1049937});
}

TEST_P(PlannedLosses, ATemperatureKeepsItsDigitsBesideADominantSink) {
  check(
      {.scores = {.shape = {4, 8},
                  .options = {.sink = 50},
                  .extras = {{Role::temperature, {}},
                             {Role::grad_temperature, {}},
                             {Role::grad_sink, {}}}},
       .loss = Loss::log_probs,
       .targets = Targets::none,
       .operands = {
           {Role::entropy, {}}, {Role::grad_entropy, {}}, {Role::lse, {}}, {Role::grad_lse, {}}}});
}

/// The target's score, near 0, is then all of that gradient, however large the others are.
TEST_P(PlannedLosses, ATemperatureKeepsTheDigitsOfATargetUnderADominantSink) {
  check({.scores = {.shape = {2, 3},
                    .options = {.sink = 90},
                    .x = {.values = {30.1, 1e-3, -2, -3e-4, 17.3, 5}},
                    .extras = {{Role::temperature, {.values = {0.7, 1.3}}},
                               {Role::grad_temperature, {}}}},
         .operands = {{Role::target, {.values = {1, 0}}}}});
}

TEST_P(PlannedLosses, NothingToCount) {
  for (const Empty empty : {Empty::zero, Empty::nan}) {
    for (const Shape& shape : {Shape{0, 2}, {3, 0}, {2, 2}}) {
      for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
        check({.scores = {.shape = shape, .options = {.empty = empty}},
               .options = {.reduction = reduction},
               .operands = {{Role::target, {.values = Values(shape[0], -100)}}}});
      }
    }
  }
  check({.scores = {.shape = {3, 0}},
         .loss = Loss::log_probs,
         .targets = Targets::none,
         .operands = {{Role::entropy, {}}, {Role::grad_entropy, {}}}});
  check({.scores = {.shape = {2, 2}},
         .loss = Loss::log_probs,
         .operands = {{Role::target, {.shape = Shape{2, 0}}}}});
}

TEST_P(PlannedLosses, ShiftedViewsAndOtherClassAxes) {
  // logits[:, :-1] against tokens[:, 1:]
  check(
      {.scores = {.shape = {3, 7, 1001}, .dtype = DType::bf16, .x = {.layout = {{8008, 1001, 1}}}},
       .options = {.reduction = Reduction::mean},
       .operands = {{Role::target, {.layout = {{8, 1}, 1}}}}});
  check({.scores = {.shape = {2, 21, 5, 8}, .options = {.dim = 1}},
         .options = {.reduction = Reduction::mean},
         .operands = {{Role::weight, {}}}});
  check({.scores = {.shape = {10}}});
}

TEST_P(PlannedLosses, BatchInvariantRowsKeepTheirBits) {
  for (const std::int64_t width : {37, 1025, 50257}) {
    LossCase alone{.scores = {.shape = {1, width}, .options = {.batch_invariant = true}},
                   .loss = Loss::log_probs,
                   .operands = {{Role::target, {.values = {5}}},
                                {Role::grad, {.values = {0.3}}},
                                {Role::entropy, {}},
                                {Role::grad_entropy, {.values = {-0.7}}}}};
    alone.scores.x.values = Random(width).normal(width, 3);
    const LossOutcome single = check(alone);

    const std::int64_t rows = width > 2000 ? 9 : 200;
    const auto repeated = [&](const Values& row) {
      Values values;
      for (std::int64_t index = 0; index < rows; ++index)
        values.insert(values.end(), row.begin(), row.end());
      return values;
    };
    LossCase batch = alone;
    batch.scores.shape[0] = rows;
    batch.scores.x.values = repeated(alone.scores.x.values);
    for (auto& [role, operand] : batch.operands) operand.values = repeated(operand.values);
    for (const Layout& layout : {Layout{.offset = 1}, transposed(batch.scores.shape)}) {
      batch.scores.x.layout = layout;
      for (const auto& [role, values] : check(batch).outputs) {
        EXPECT_TRUE(same_bits(values, repeated(single.of(role))))
            << name_of(role) << " of " << text_of(batch);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PlannedLosses, ::testing::ValuesIn(cheap_targets()), target_name);

TEST(LossesOnCpu, TheSameBitsAtEveryThreadCount) {
  for (const Shape& shape : {Shape{3000, 67}, {2, 150001}}) {
    const LossTrial trial(
        {.scores = {.shape = shape,
                    .extras = {{Role::bias, {.shape = Shape{shape[1]}}}, {Role::grad_bias, {}}}},
         .options = {.reduction = Reduction::mean, .label_smoothing = 0.1},
         .operands = {{Role::weight, {}}}});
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
