// Faults that samplers and routers have had, and what holds of many draws.
#include <numeric>

#include "selection/fixture.hpp"

namespace softlight::test {
namespace {

using SelectionCases = SelectionTest;

Values logs_of(Values values) {
  for (double& value : values) value = std::log(value);
  return values;
}

Values repeated(const Values& row, std::int64_t times) {
  Values all;
  for (std::int64_t turn = 0; turn < times; ++turn) all.insert(all.end(), row.begin(), row.end());
  return all;
}

HostArray per_row(DType dtype, const Values& values) {
  return ScoredRows::filled(dtype, {std::ssize(values), 1}, values);
}

/// With every option in an array, so that the cases share a kernel.
SelectionCase request(const Values& row, const std::vector<Philox>& seeds, Steps steps = {},
                      double temperature = 1) {
  const std::int64_t rows = std::ssize(seeds);
  SelectionCase call = case_of(Selection::sample, repeated(row, rows), {}, rows);
  call.top_k = per_row(DType::i64, Values(rows, static_cast<double>(steps.top_k)));
  call.top_p = per_row(DType::f32, Values(rows, steps.top_p));
  call.rows.temperatures = per_row(DType::f32, Values(rows, temperature));
  Values words;
  for (const auto [seed, offset] : seeds)
    words.insert(words.end(), {static_cast<double>(seed), static_cast<double>(offset)});
  call.seeds = ScoredRows::filled(DType::i64, {rows, 1, 2}, words);
  call.log_prob = LogProb::processed;
  return call;
}

std::vector<Philox> first_seeds(std::uint64_t count) {
  std::vector<Philox> seeds(count);
  for (std::uint64_t seed = 0; seed < count; ++seed) seeds[seed] = {seed, 0};
  return seeds;
}

/// The seeds, among the first `count`, whose uniform number is at least `least`.
std::vector<Philox> seeds_from(double least, std::uint64_t count) {
  std::vector<Philox> seeds = first_seeds(count);
  std::erase_if(seeds, [least](const Philox& seed) { return reference_uniform(seed, 0) < least; });
  return seeds;
}

TEST_P(SelectionCases, TheFirstOfEqualsWinsAGreedyRow) {
  EXPECT_EQ(check(request({1, 5, 5, 0}, first_seeds(8), {1})).indices, Values(8, 1));
  EXPECT_EQ(check(request({1, 5, 5, 0}, first_seeds(8), {}, 0)).indices, Values(8, 1));
  Values row(3000, 5);
  row[0] = 1;
  SelectionCase no_cut = case_of(Selection::sample, repeated(row, 2), {}, 2);
  no_cut.rows.temperatures = per_row(DType::f32, {0, 1});
  EXPECT_EQ(check(no_cut).indices[0], 1);
}

TEST_P(SelectionCases, ARowWithNothingToDrawGivesMinusOne) {
  SelectionCase call = request({0, 0, 0}, first_seeds(3));
  call.logits.assign({-inf, -inf, -inf, -inf, 0, -inf, nan, nan, nan});
  EXPECT_EQ(check(call).indices, (Values{-1, 1, -1}));
}

TEST_P(SelectionCases, TopPKeepsTheElementThatCrossesAndFollowsTopK) {
  const Values kept =
      check(case_of(Selection::truncated_softmax, logs_of({0.6, 0.25, 0.15}), {0, 0.7})).out;
  EXPECT_NEAR(kept[0], 0.70588, 1e-5);
  EXPECT_NEAR(kept[1], 0.29412, 1e-5);
  EXPECT_EQ(kept[2], 0);
  EXPECT_EQ(
      check(case_of(Selection::truncated_softmax, logs_of({0.4, 0.3, 0.2, 0.1}), {2, 0.5})).out,
      (Values{1, 0, 0, 0}));
}

/// The score at which min_p cuts is no f32 here, and the nearest one lies under it.
TEST_P(SelectionCases, MinPIsExactAmongLargeScores) {
  EXPECT_EQ(check(case_of(Selection::truncated_softmax, {0x1p24, 0x1p24 - 1}, {.min_p = 0.5})).out,
            (Values{1, 0}));
}

TEST_P(SelectionCases, AHugeTemperatureTamesHugeLogits) {
  SelectionCase call = case_of(Selection::truncated_softmax, {0, 0});
  call.logits = ScoredRows::filled(DType::f64, call.rows.shape, {1e200, 0});
  call.rows.temperature = 1e200;
  EXPECT_NEAR(check(call).out[1], 1 / (1 + std::exp(1.0)), 1e-15);
}

TEST_P(SelectionCases, MinPMayLieBeyondTheRangeOfF32) {
  for (const auto& [min_p, kept] : {std::pair{1e-40, 3}, {1e-50, 4}}) {
    SelectionCase call =
        case_of(Selection::truncated_softmax, {0, -80, -90, -100, -200}, {.min_p = min_p});
    call.log = true;
    EXPECT_EQ(std::ranges::count(check(call).out, -inf), 5 - kept);
  }
}

TEST_P(SelectionCases, ATinyTemperatureLeavesNoNanInTheGradient) {
  SelectionCase call = case_of(Selection::topk_softmax, {1e-3, 0, -1}, {2});
  call.rows.temperatures = per_row(DType::f32, {1e-39});
  call.with_gradient = true;
  EXPECT_EQ(compute(call).dx, (Values{0, 0, 0}));
}

TEST_P(SelectionCases, NoUniformNumberDrawsAClassWithoutMass) {
  const std::vector<Philox> all = first_seeds(200'000);
  const auto [least, most] =
      std::ranges::minmax(all, {}, [](const Philox& seed) { return reference_uniform(seed, 0); });
  EXPECT_EQ(check(request({-inf, 0, -1000, -inf}, {least, most})).indices, (Values{1, 1}));
}

TEST_P(SelectionCases, ARowsClassIsTheSameInAnyBatch) {
  const Values row = Random(1).normal(is_emulated() ? 300 : 20000, 2);
  std::vector<Philox> seeds = first_seeds(is_emulated() ? 10 : 100);
  Values alone;
  for (const Philox& seed : seeds)
    alone.push_back(compute(request(row, {seed}, {0, 0.9})).indices[0]);
  seeds.insert(seeds.begin(), Philox{});
  SelectionCase batch = request(row, seeds, {0, 0.9});
  Values top_k(seeds.size());
  top_k[0] = 1;
  batch.top_k = per_row(DType::i64, top_k);
  std::vector<std::optional<cuda::Spread>> ways{std::nullopt};
  if (!is_emulated()) std::ranges::copy(spreads(), std::back_inserter(ways));
  for (const auto& way : ways) {
    forced = way;
    const Values together = check(batch).indices;
    EXPECT_EQ(Values(together.begin() + 1, together.end()), alone);
  }
}

TEST_P(SelectionCases, RawAndProcessedLogProbabilities) {
  SelectionCase call = request({2, 1, 0}, {{}}, {2}, 0.5);
  ASSERT_LT(reference_uniform({}, 0), 0.8807);
  EXPECT_NEAR(check(call).out[0], -0.12693, 1e-5);
  call.log_prob = LogProb::raw;
  EXPECT_NEAR(check(call).out[0], -0.40761, 1e-5);
}

/// Only the seeds that reach the tail need be drawn with: `check` holds each against its u.
TEST_P(SelectionCases, ATailOfTinyWeightsKeepsItsShare) {
  Values row(150'001, -20);
  row[0] = 0;
  const double head = 1 / (1 + 150'000 * std::exp(-20.0));
  EXPECT_NEAR(1 - head, 3.09e-4, 1e-6);
  const std::vector<Philox> seeds = seeds_from(head - 1e-4, is_emulated() ? 10'000 : 60'000);
  ASSERT_FALSE(seeds.empty());
  const Values drawn = compute(request(row, seeds)).indices;
  for (std::size_t at = 0; at < seeds.size(); ++at) {
    const double into_tail = (reference_uniform(seeds[at], 0) - head) / (1 - head);
    EXPECT_NEAR(drawn[at], std::max(std::ceil(into_tail * 150'000), 0.0), 30);
  }
}

TEST_P(SelectionCases, ARouterSurvivesNanAndTellsNeighboursApart) {
  Values rows(8, nan);
  rows.insert(rows.end(), {0, 3, 1, 3, 0, 0, 0, 0});
  const Values indices = check(case_of(Selection::topk_softmax, rows, {2}, 2)).indices;
  EXPECT_EQ(Values(indices.begin() + 2, indices.end()), (Values{1, 3}));
  EXPECT_EQ(check(case_of(Selection::topk_softmax, {1, 1 + 0x1p-23}, {1})).indices, Values{1});
}

TEST_P(SelectionCases, AMillionDrawsPassAChiSquareTest) {
  const std::int64_t draws = is_emulated() ? 2000 : 1'000'000;
  const Values weights{3, 1, 0, 8, 0.5, 2, 2, 0.01, 5, 1.5};
  SelectionCase call = case_of(Selection::sample, logs_of(weights), {8});
  call.rows.shape[0] = draws;
  call.logits = ScoredRows::filled(DType::f32, call.rows.shape, repeated(logs_of(weights), draws));
  call.seed = {2024, 7};
  Values counts(weights.size());
  for (const double drawn : compute(call).indices) ++counts.at(static_cast<std::size_t>(drawn));
  double statistic = 0;
  for (const int at : {0, 1, 3, 4, 5, 6, 8, 9}) {
    const double expected = static_cast<double>(draws) * weights[at] / 23;
    statistic += std::pow(counts[at] - expected, 2) / expected;
  }
  EXPECT_EQ(counts[2] + counts[7], 0);
  EXPECT_LT(statistic, 24.3);  // with 7 degrees of freedom, exceeded once in 1000
}

TEST_P(SelectionCases, AnEmptyRowLeavesTheNextItsGradient) {
  SelectionCase call = case_of(Selection::truncated_softmax, {-inf, -inf, 0, 0}, {}, 2);
  call.with_gradient = true;
  EXPECT_EQ(check(call).dx, (Values{0, 0, -0.4375, 0.4375}));
}

TEST_P(SelectionCases, RowsWithNoClassesGiveMinusOne) {
  const Shape shape{3, 0, 1};
  SelectionCase call{Selection::sample, {shape}, HostArray(DType::f32, shape), {2, 0.9}};
  call.log_prob = LogProb::raw;
  const Selected found = compute(call);
  EXPECT_EQ(found.indices, Values(3, -1));
  EXPECT_TRUE(same_bits(found.out, Values(3, nan)));
}

TEST_P(SelectionCases, ResultsInSixteenBitsAreTheWideOnesRounded) {
  for (const auto& [selection, dtype] : {std::pair(Selection::sample, DType::f16),
                                         std::pair(Selection::truncated_softmax, DType::bf16),
                                         std::pair(Selection::topk_softmax, DType::bf16)}) {
    SelectionCase call = case_of(selection, Random(3).normal(3 * 70), {19}, 3);
    call.with_lse = selection == Selection::topk_softmax;
    if (selection == Selection::sample) call.log_prob = LogProb::processed;
    call.with_gradient =
        is_cpu() && selection != Selection::sample;  // spares the slow sites kernels
    const Selected wide = check(call);
    call.result_type = dtype;
    const Selected narrow = compute(call);
    const auto expect_near = [](const Values& found, const Values& wanted, double share) {
      for (std::size_t at = 0; at < wanted.size(); ++at)
        EXPECT_NEAR(found[at], wanted[at], std::abs(wanted[at]) * share);
    };
    const double half_step = 0.501 * format_of(dtype).eps;
    expect_near(narrow.out, wide.out, half_step);
    if (call.with_lse) expect_near(narrow.lse, wide.lse, half_step);
    EXPECT_TRUE(same_bits(narrow.indices, wide.indices) && same_bits(narrow.dx, wide.dx));
  }
}

INSTANTIATE_TEST_SUITE_P(Selection, SelectionCases, testing::ValuesIn(planned_targets()),
                         testing::PrintToStringParamName());

using SelectionPlans = SelectionTest;

TEST_P(SelectionPlans, AVocabularyWithAndWithoutClusters) {
  const auto check_vocabulary = [&] {
    constexpr std::int64_t width = 50257;
    Random random(5);
    Values values = random.normal(2 * width, 1);
    const Values peaked = random.normal(width, 4);
    values.insert(values.end(), peaked.begin(), peaked.end());
    values.resize(4 * width, 1.5);
    SelectionCase call = case_of(Selection::sample, values, {}, 4);
    call.logits = ScoredRows::filled(DType::bf16, call.rows.shape, values);
    call.top_k = per_row(DType::i32, {50, 0, 0, 0});
    call.steps.top_p = 0.9;
    check(call);
  };
  check_vocabulary();
  forced = {.vector = 8, .members = 1024};
  check_vocabulary();
  if (!is_emulated()) return;
  forced.reset();
  use(emulated_accelerator({75, 40, 1024, 64 << 10, 1, 3}));
  check_vocabulary();
}

INSTANTIATE_TEST_SUITE_P(Selection, SelectionPlans, testing::ValuesIn(accelerated_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace softlight::test
