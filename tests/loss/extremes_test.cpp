// Losses at the ends of the range: probabilities near 1, scores near the lowest number, tiny shares
// and a temperature of 0. Each runs on whole rows and on shards.
#include <cfloat>
#include <cmath>
#include <functional>

#include "loss/cases.hpp"
#include "loss/fixture.hpp"

namespace softlight::test {
namespace {

using Entry = std::function<double(std::int64_t row, std::int64_t index)>;

Values table(std::int64_t width, const Entry& entry) {
  Values values;
  for (std::int64_t row = 0; row < usual_rows; ++row) {
    for (std::int64_t index = 0; index < width; ++index) values.push_back(entry(row, index));
  }
  return values;
}

/// A class for each row, from the first to the last.
std::int64_t own_class(std::int64_t row, std::int64_t width) {
  return row * (width - 1) / (usual_rows - 1);
}

/// Each row's own class is its target, or most of its picks.
LossCase aimed(LossCase call, std::int64_t width, const Entry& score) {
  call.scores.shape = {usual_rows, width};
  call.scores.x.values = table(width, score);
  Operand& target = call.operands[Role::target];
  if (call.targets == Targets::probabilities) {
    target.values =
        table(width, [=](auto row, auto index) { return index == own_class(row, width); });
  } else {
    target.values = table(target.shape ? target.shape->back() : 1, [=](auto row, auto pick) {
      return static_cast<double>((own_class(row, width) + (pick == 2 && row % 2 == 0)) % width);
    });
  }
  return call;
}

double lowest_of(const LossCase& call) {
  return call.scores.dtype == DType::f64 ? -DBL_MAX : -FLT_MAX;
}

class Extremes : public LossTest {
 protected:
  /// The first call runs on every schedule, and the schedules share the others.
  void check_each(const std::vector<LossCase>& calls,
                  const std::function<LossCase(const LossCase&, std::int64_t width)>& fill) {
    const std::int64_t width = target().width;
    for (int index = 0; index < std::ssize(calls); ++index) {
      if (index > 0 && !takes(index)) continue;
      check(laid_out(fill(calls[index], width), target()));
      LossCase sharded = laid_out(fill(calls[index], 2 * width), target());
      sharded.shards = {width, 0, width};
      check(sharded);
    }
  }

  static std::vector<LossCase> summing_losses() {
    const LossOptions smooth{.reduction = Reduction::none, .label_smoothing = 0.1};
    const LossOptions mean{.reduction = Reduction::mean, .label_smoothing = 0.4};
    const DenseCall wide{.dtype = DType::f64};
    return {{.targets = Targets::probabilities, .options = smooth},
            {.options = smooth},
            {.scores = {.options = {.temperature = 0.7}}, .options = smooth},
            {.options = mean, .operands = {{Role::weight, {}}}},
            {.scores = wide, .options = mean, .operands = {{Role::weight, {}}}},
            {.scores = wide, .targets = Targets::probabilities, .options = mean}};
  }
};

TEST_P(Extremes, TheGradientAtAProbabilityNearOneKeepsItsDigits) {
  const DenseCall with_options{.extras = {{Role::bias, {}},
                                          {Role::temperature, {}},
                                          {Role::sink, {}},
                                          {Role::grad_bias, {}},
                                          {Role::grad_sink, {}},
                                          {Role::grad_temperature, {}}}};
  const Operand five_classes{.shape = Shape{usual_rows, 5}};
  check_each({{},
              {.targets = Targets::probabilities, .operands = {{Role::weight, {}}}},
              {.scores = {.dtype = DType::f64},
               .loss = Loss::log_probs,
               .operands = {{Role::target, five_classes}}},
              {.scores = {.dtype = DType::bf16, .in_place = true},
               .loss = Loss::log_probs,
               .operands = {{Role::entropy, {}}, {Role::grad_entropy, {}}}},
              {.scores = with_options,
               .options = {.reduction = Reduction::mean, .z_loss = 1e-12},
               .operands = {{Role::weight, {}}}},
              {.options = {.reduction = Reduction::sum, .label_smoothing = 1e-9},
               .operands = {{Role::weight, {}}}}},
             [](const LossCase& call, std::int64_t width) {
               return aimed(call, width, [=](auto row, auto index) {
                 return index == own_class(row, width) ? 3.0 * static_cast<double>(row + 1)
                                                       : std::sin(static_cast<double>(index));
               });
             });
}

TEST_P(Extremes, NoSumOverflowsOverTheLowestScores) {
  check_each(summing_losses(), [](const LossCase& call, std::int64_t width) {
    const double lowest = lowest_of(call);
    return aimed(call, width, [=](auto row, auto index) {
      // In some rows, the distance between two scores overflows too.
      if (index == own_class(row, width)) return row % 4 == 3 ? -lowest : 2.0;
      // In some, whole parts and shards hold nothing but the lowest score.
      return row % 2 == 0 && index % 5 == 0 ? 1.0 : lowest;
    });
  });
}

TEST_P(Extremes, SharesOnTheLowestScoresGiveAFiniteLoss) {
  std::vector<LossCase> calls = summing_losses();
  std::erase_if(calls, [](const LossCase& call) { return call.targets == Targets::classes; });
  check_each(calls, [](const LossCase& given, std::int64_t width) {
    const double lowest = lowest_of(given);
    LossCase call = aimed(given, width, [=](auto row, auto index) {
      return index == own_class(row, width) ? -lowest * (row % 2) : lowest;
    });
    call.operands[Role::target].values = table(width, [=](auto row, auto /*index*/) {
      return std::pow(0.03, row) / 8 / static_cast<double>(width);
    });
    call.options.label_smoothing /= 10;
    return call;
  });
}

TEST_P(Extremes, TinyAndHugeScoresKeepTheirDigitsAtATemperatureToMatch) {
  const DenseCall tempered{.extras = {{Role::temperature, {}}}};
  const DenseCall with_gradient{.extras = {{Role::temperature, {}}, {Role::grad_temperature, {}}}};
  const auto size = [](std::int64_t row) {
    return std::ldexp(1.0, 10 * static_cast<int>(row) - 108);
  };
  check_each(
      {{.scores = with_gradient,
        .loss = Loss::log_probs,
        .operands = {{Role::entropy, {}}, {Role::grad_entropy, {}}}},
       {.scores = tempered, .options = {.reduction = Reduction::none, .label_smoothing = 0.5}},
       {.scores = with_gradient},
       {.scores = with_gradient,
        .targets = Targets::probabilities,
        .options = {.reduction = Reduction::none, .label_smoothing = 0.5}}},
      [&](const LossCase& given, std::int64_t width) {
        LossCase call = aimed(given, width, [&](auto row, auto index) {
          return size(row) * 3 * std::sin(static_cast<double>(index));
        });
        call.scores.extras[Role::temperature].values =
            table(1, [&](auto row, auto /*index*/) { return size(row); });
        return call;
      });
}

TEST_P(Extremes, LogProbabilitiesTakeATemperatureOfZero) {
  const std::map<Role, Operand> operands{{Role::target, {.shape = Shape{usual_rows, 5}}},
                                         {Role::entropy, {}},
                                         {Role::grad_entropy, {}},
                                         {Role::lse, {}},
                                         {Role::grad_lse, {}}};
  const Operand temperatures{.values =
                                 table(1, [](auto row, auto /*index*/) { return row % 5 == 4; })};
  std::vector<LossCase> calls;
  for (const DenseCall& scores :
       {DenseCall{.extras = {{Role::temperature, temperatures},
                             {Role::sink, {}},
                             {Role::grad_sink, {}},
                             {Role::grad_temperature, {}}}},
        DenseCall{.options = {.temperature = 0}},
        DenseCall{.dtype = DType::f64,
                  .options = {.scale = -2, .temperature = 0, .empty = Empty::nan}}}) {
    calls.push_back({.scores = scores, .loss = Loss::log_probs, .operands = operands});
  }
  check_each(calls, [](const LossCase& call, std::int64_t width) {
    // Maxima of each sign, alone and tied.
    return aimed(call, width, [=](auto row, auto index) {
      const bool is_maximum = index == own_class(row, width) || (row % 2 == 0 && index % 7 == 0);
      return static_cast<double>(row % 3 - 1 - (is_maximum ? 0 : 1 + index % 3));
    });
  });
  check_each(calls, [](LossCase call, std::int64_t width) {
    call.scores.shape = {usual_rows, width};
    return with_hard_rows(call);
  });
}

INSTANTIATE_TEST_SUITE_P(, Extremes, ::testing::ValuesIn(schedule_targets()), target_name);

// These values do not come from the reference.
class KnownExtremes : public LossTest {
 protected:
  static void expect_close(const Values& values, const Values& expected) {
    expect_near(values, expected, 1e-5);
  }
};

TEST_P(KnownExtremes, AConfidentRow) {
  LossCase call{.scores = {.shape = {1, 2}, .x = {.values = {0, 18}}},
                .operands = {{Role::target, {.values = {1}}}, {Role::grad, {.values = {1}}}}};
  expect_close(check(call).of(Role::dx), {1.522998e-8, -1.522998e-8});
  call.targets = Targets::probabilities;
  call.operands[Role::target].values = {0, 1};
  expect_close(check(call).of(Role::dx), {1.522998e-8, -1.522998e-8});
}

TEST_P(KnownExtremes, SmoothingOverMaskedClasses) {
  for (const std::int64_t masked : {2, 50000}) {
    LossCase call{.scores = {.shape = {1, masked + 2}, .x = {.values = Values(masked, -FLT_MAX)}},
                  .options = {.reduction = Reduction::mean, .label_smoothing = 0.1},
                  .operands = {{Role::target, {.values = {static_cast<double>(masked + 1)}}}}};
    call.scores.x.values.resize(masked + 2, 0);
    const double expected = masked == 2 ? 1.701412e37 : 3.402687e37;
    expect_close(check(call).of(Role::out), {expected});
    call.targets = Targets::probabilities;
    call.operands[Role::target].values.assign(masked + 2, 0);
    call.operands[Role::target].values.back() = 1;
    expect_close(check(call).of(Role::out), {expected});
  }
}

TEST_P(KnownExtremes, AMeanWhoseNumeratorOverflows) {
  constexpr std::int64_t rows = 600;  // in several groups
  LossCase call{.scores = {.shape = {rows, 2}, .dtype = DType::f64},
                .options = {.reduction = Reduction::mean, .label_smoothing = 0.5},
                .operands = {{Role::target, {.values = Values(rows, 1)}},
                             {Role::weight, {.values = {1000, 1000}}}}};
  for (std::int64_t row = 0; row < rows; ++row) {
    call.scores.x.values.insert(call.scores.x.values.end(), {-DBL_MAX, 0});
  }
  expect_close(check(call).of(Role::out), {DBL_MAX / 4});
}

TEST_P(KnownExtremes, TinySharesKeepTheirDigits) {
  const LossCase soft{.scores = {.shape = {1, 2}, .x = {.values = {-200, 0}}},
                      .targets = Targets::probabilities,
                      .operands = {{Role::target, {.values = {1e-37, 1}}}},
                      .forward_only = true};
  expect_close(check(soft).of(Role::out), {2e-35});
  const LossCase weighted{
      .scores = soft.scores,
      .options = {.reduction = Reduction::mean, .label_smoothing = 0.1},
      .operands = {{Role::target, {.values = {1}}}, {Role::weight, {.values = {1e-28, 1e-28}}}}};
  expect_close(check(weighted).of(Role::out), {10});
}

TEST_P(KnownExtremes, GreedyRowsBesideASink) {
  const LossOutcome outcome = check(
      {.scores = {.shape = {3, 3},
                  .options = {.temperature = 0, .sink = 0},
                  .x = {.values = {5, 5, 1, 0, 0, -1, -1, -1, -2}}},
       .loss = Loss::log_probs,
       .operands = {
           {Role::target, {.values = {0, 0, 0}}}, {Role::entropy, {}}, {Role::grad_entropy, {}}}});
  const Values& logs = outcome.of(Role::out);
  const Values& entropy = outcome.of(Role::entropy);
  expect_close({logs[0], logs[1], entropy[0], entropy[1]},
               {-0.693147, -1.098612, 0.693147, 0.732408});
  EXPECT_EQ(logs[2], -inf);
  EXPECT_EQ(entropy[2], 0);
  EXPECT_EQ(outcome.of(Role::dx), Values(9, 0));
}

TEST_P(KnownExtremes, ATemperatureOfZeroSpoilsItsRowOfACrossEntropy) {
  const LossOutcome outcome =
      check({.scores = {.shape = {2, 2},
                        .x = {.values = {0, 0, 0, 0}},
                        .extras = {{Role::temperature, {.values = {0, 1}}}}},
             .operands = {{Role::target, {.values = {0, 0}}}}});
  EXPECT_TRUE(std::isnan(outcome.of(Role::out)[0]));
  expect_close({outcome.of(Role::out)[1]}, {0.693147});
}

INSTANTIATE_TEST_SUITE_P(, KnownExtremes, ::testing::ValuesIn(cheap_targets()), target_name);

}  // namespace
}  // namespace softlight::test
