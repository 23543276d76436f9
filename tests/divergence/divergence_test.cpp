// The divergences against their reference, on every back end and for every way to cut a row.
#include <numeric>

#include "divergence/reference.hpp"
#include "families/divergence/call.hpp"
#include "support/site.hpp"

namespace softlight::test {
namespace {

enum class Route : std::uint8_t { two_calls, no_state, one_pass };

struct Case {
  ScoredRows rows;
  std::array<HostArray, 2> logits;
  double beta = 0;  // of JS; 0 and 1 go through KL's own options
  std::array<double, 2> scale{1, 1};
  std::array<std::optional<double>, 2> softcap = {};
  Reduction reduction = Reduction::none;
  std::optional<HostArray> row_mask = {};
  Route route = Route::two_calls;
  std::array<bool, 2> wanted{true, true};
  bool in_place = false;
  bool is_unread = false;
};

Case pair_of(const Values& student, const Values& teacher, double beta = 0, std::int64_t rows = 1) {
  const Shape shape{rows, std::ssize(student) / rows, 1};
  return {{shape},
          {ScoredRows::filled(DType::f32, shape, student),
           ScoredRows::filled(DType::f32, shape, teacher)},
          beta};
}

struct Outcome {
  Values values;
  std::array<Values, 2> gradients;
};

class DivergenceTest : public SiteTest {
 protected:
  /// Fails the test unless every result is within its bound. A row's upstream gradient is 1 + its
  /// number.
  Outcome check(Case call) {
    const bool is_wide =
        call.logits[0].dtype() == DType::f64 || call.logits[1].dtype() == DType::f64;
    const DType real = is_wide ? DType::f64 : DType::f32;
    const auto student = call.rows.scores(call.logits[0], call.scale[0], call.softcap[0]);
    const auto teacher = call.rows.scores(call.logits[1], call.scale[1], call.softcap[1]);
    const Values kept = call.row_mask ? call.row_mask->values() : Values(student.size(), 1);
    const Outcome outcome = compute(call, real);

    const bool reduces = call.reduction != Reduction::none;
    const Exact counted = static_cast<Exact>(std::ranges::count(kept, 1));
    const Exact share = call.reduction == Reduction::mean ? 1 / std::max<Exact>(counted, 1) : 1;
    Bounded total;
    for (std::int64_t row = 0; row < call.rows.rows() && !HasFailure(); ++row) {
      const std::vector<Bounded> zeros(call.rows.width());
      const RowDivergence exact =
          kept[row] == 0
              ? RowDivergence{{}, {zeros, zeros}}
              : reference_divergence(student[row], teacher[row], call.beta, format_of(real).eps);
      total = {total.value + share * exact.value.value, total.error + share * exact.value.error};
      if (!reduces) expect_within(outcome.values[row], exact.value, real, "the value", row);
      const Exact upstream = reduces ? share : 1 + row;
      for (const int side : {0, 1}) {
        const bool may_be_nan = exact.value.value == inf && side == (call.beta == 0 ? 1 : 0);
        for (std::int64_t at = 0;
             call.wanted[side] && !may_be_nan && at < call.rows.width() && !HasFailure(); ++at) {
          const auto [value, error] = exact.gradients[side][at];
          expect_within(outcome.gradients[side][call.rows.index(call.rows.shape, row, at)],
                        {value * upstream, std::isfinite(error) ? error * upstream : 1e-6},
                        call.logits[side].dtype(), side == 0 ? "dx" : "target_dx", row, at);
        }
      }
    }
    if (reduces && !HasFailure()) expect_within(outcome.values[0], total, real, "the total", 0);
    for (const double value : outcome.values) EXPECT_FALSE(value < 0);
    return outcome;
  }

 private:
  static void expect_within(double found, Bounded exact, DType dtype, const char* what,
                            std::int64_t row, std::int64_t at = 0) {
    const Format& format = format_of(dtype);
    const Exact least = exact.value == 0 && exact.error == 0 ? 0 : format.smallest() + 1e-34;
    const Exact allowed = exact.error + std::abs(exact.value) * format.eps + least;
    const bool holds = std::isfinite(exact.value)
                           ? std::abs(found - exact.value) <= allowed
                           : same_bits(found, static_cast<double>(exact.value));
    EXPECT_TRUE(holds) << what << " of row " << row << " at " << at << " is " << found << ", not "
                       << exact.value << " within " << allowed;
  }

  Outcome compute(Case& call, DType real) {
    const Shape shape = call.reduction == Reduction::none ? call.rows.row_shape() : Shape{};
    Values upstream(count_of(shape));
    std::iota(upstream.begin(), upstream.end(), 1);
    HostArray out(real, shape);
    HostArray grad = ScoredRows::filled(real, shape, upstream);
    std::array gradients{HostArray(call.logits[0].dtype(), call.rows.shape),
                         HostArray(call.logits[1].dtype(), call.rows.shape)};
    HostArray state(DType::f64,
                    {divergence_state_size(Dims(call.rows.shape),
                                           {.scores = {.dim = 1}, .reduction = call.reduction})});

    const auto run_once = [&](bool forward, bool backward) {
      const auto place_logits = [&](int side) {
        return call.is_unread ? place_unread(call.logits[side]) : place(call.logits[side]);
      };
      const std::array inputs{place_logits(0), place_logits(1)};
      const auto gradient = [&](int side) -> std::optional<View> {
        if (!backward || !call.wanted[side]) return std::nullopt;
        return call.in_place ? inputs[side] : place(gradients[side]);
      };
      DivergenceArrays arrays{.logits = inputs[0],
                              .target_logits = inputs[1],
                              .dx = gradient(0),
                              .target_dx = gradient(1)};
      if (forward) arrays.out = place(out);
      if (backward) arrays.grad = place(grad);
      if (call.route == Route::two_calls) arrays.state = place(state);
      const bool is_kl = call.beta == 0 || call.beta == 1;
      DivergenceOptions options{call.rows.options(call.scale[0], call.softcap[0],
                                                  [&](HostArray& array) { return place(array); }),
                                TargetScores{call.scale[1], call.softcap[1]}, call.beta == 1,
                                is_kl ? 0.5 : call.beta, call.reduction};
      if (call.row_mask) options.row_mask = place(*call.row_mask);
      const DivergenceCall checked(is_kl ? Divergence::kl : Divergence::js, arrays, options);
      run([&](const cpu::InstructionSet& set) { cpu::run(checked, {}, set); },
          [&](cuda::Registry& registry, Scratch scratch, const cuda::Spread* spread) {
            cuda::run(checked, registry, nullptr, scratch, spread);
          });
    };
    run_once(true, call.route == Route::one_pass);
    if (call.route != Route::one_pass) run_once(false, true);
    const auto& written = call.in_place ? call.logits : gradients;
    return {out.values(), {written[0].values(), written[1].values()}};
  }
};

Case random_case(Random& random, std::int64_t most_width) {
  const Shape shape{random.size_up_to(5), random.size_up_to(most_width),
                    random.one_in(3) ? random.size_up_to(40) : 1};
  const Values teacher = random.normal(count_of(shape), random.pick({1.0, 4.0, 30.0}));
  Values student = random.normal(count_of(shape), random.pick({1e-3, 0.3, 3.0}));
  std::ranges::transform(student, teacher, student.begin(), std::plus{});
  const bool are_alike = !random.one_in(3);
  const DType dtype = random.pick(all_dtypes);
  const auto array = [&](const Values& values) {
    const Layout layout =
        random.one_in(4) ? random.layout(shape) : Layout{{}, random.one_in(4) ? 3 : 0};
    return ScoredRows::filled(are_alike ? dtype : random.pick(all_dtypes), shape, values, layout);
  };
  Case call{{shape}, {array(student), array(teacher)}, random.pick({0.0, 1.0, 0.5, 0.02, 0.9})};
  call.rows.draw_options(random, 4);
  if (random.one_in(3)) call.scale.fill(random.pick({0.3, -2.0}));
  if (random.one_in(6)) call.scale[1] = random.pick({0.0, 1.5});
  if (random.one_in(5)) call.softcap.fill(20);
  if (random.one_in(8)) call.softcap[random.between(0, 1)] = 5;
  if (random.one_in(3)) {
    Values kept(call.rows.rows());
    for (double& value : kept) value = random.one_in(3) ? 0 : 1;
    call.row_mask = ScoredRows::filled(DType::boolean, call.rows.row_shape(), kept);
  }
  call.reduction = random.pick({Reduction::none, Reduction::sum, Reduction::mean});
  if (call.reduction != Reduction::mean)
    call.route = random.pick({Route::two_calls, Route::no_state, Route::one_pass});
  call.wanted = random.pick<std::array<bool, 2>>({{true, false}, {true, true}, {false, true}});
  call.in_place = random.one_in(3);
  return call;
}

using DivergenceSeeded = DivergenceTest;

TEST_P(DivergenceSeeded, AgreesWithTheReference) {
  const int count = (is_cpu() ? 200 : is_emulated() ? 18 : 160) * effort();
  const std::vector<cuda::Spread> all = spreads();
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    if (!takes(seed)) continue;
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const std::size_t way = seed % (all.size() + 2);
    forced = way < all.size() ? std::optional(all[way]) : std::nullopt;
    const bool is_short = forced && forced->members <= 32;
    check(random_case(random, is_cpu()        ? 20000
                              : is_short      ? 28 * forced->members
                              : is_emulated() ? 3000
                                              : 40000));
  }
}

INSTANTIATE_TEST_SUITE_P(Divergence, DivergenceSeeded, testing::ValuesIn(seeded_targets()),
                         testing::PrintToStringParamName());

/// In one pass, so that a value of `beta` costs one kernel.
class DivergenceCases : public DivergenceTest {
 protected:
  Outcome check_pair(const Values& student, const Values& teacher, double beta,
                     std::int64_t rows = 1) {
    Case call = pair_of(student, teacher, beta, rows);
    call.route = Route::one_pass;
    if (!forced) forced = {.vector = 1, .members = 64};
    return check(std::move(call));
  }
};

TEST_P(DivergenceCases, GivesKnownValues) {
  EXPECT_NEAR(check_pair({20, 0}, {0, 20}, 0.5).values[0], 0.693147, 1e-6);
  const Values teacher{std::log(0.9), std::log(0.1)};
  const Outcome forward = check_pair({0, 0}, teacher, 0);
  EXPECT_NEAR(forward.values[0], 0.368064, 1e-6);
  EXPECT_NEAR(forward.gradients[0][0], -0.4, 1e-6);
  EXPECT_NEAR(check_pair({0, 0}, teacher, 1).values[0], 0.510826, 1e-6);
  EXPECT_NEAR(check_pair({0, 0}, teacher, 0.9).values[0], 0.043074, 1e-6);
  const Outcome lacking = check_pair({0, 1, -inf}, {1, 0, -inf}, 0);
  EXPECT_NEAR(lacking.values[0], 0.462117, 1e-6);
  EXPECT_EQ(lacking.gradients[0][2], 0);
  EXPECT_NEAR(check_pair({0, 1, -inf}, {1, 0, -inf}, 0.5).values[0], 0.110944, 1e-6);
}

TEST_P(DivergenceCases, TellsAnUnderflowFromAZero) {
  EXPECT_EQ(check_pair({0, -inf}, {0, -5000}, 0).values[0], inf);
  EXPECT_EQ(check_pair({0, -5000}, {0, -inf}, 1).values[0], inf);
  EXPECT_NEAR(check_pair({0, -5000}, {0, 0}, 0).values[0], 2500 - std::log(2.0), 1e-3);
  const double lowest = -format_of(DType::f32).largest;
  for (const double beta : {0.0, 0.5, 1.0}) {
    check_pair({0, -inf, 1}, {0, 2, -inf}, beta);
    check_pair({1, lowest, 0}, {0, lowest, 1}, beta);
    check_pair({lowest, lowest}, {0, 1}, beta);
    check_pair({-inf, -inf, 0, nan, 0, inf, 1, 2}, {0, nan, -inf, -inf, 0, 1, nan, 0}, beta, 4);
  }
}

TEST_P(DivergenceCases, KeepsItsDigitsAsTheRowsComeTogether) {
  Random random(1);
  constexpr std::int64_t rows = 4;
  const Values teacher =
      pair_of(random.normal(rows * 1000, 3), Values(rows * 1000), 0, rows).logits[0].values();
  for (const double beta : {0.0, 0.5, 1.0}) {
    for (const double value : check_pair(teacher, teacher, beta, rows).values) EXPECT_EQ(value, 0);
    for (const double constant : {0.0, 7.3, -1000.0}) {
      Values student = random.normal(rows * 1000, 1e-4);
      for (std::size_t at = 0; at < student.size(); ++at) student[at] += teacher[at] + constant;
      const Case call = pair_of(student, teacher, beta, rows);
      const auto own = call.rows.scores(call.logits[0], 1, {});
      const auto other = call.rows.scores(call.logits[1], 1, {});
      const Values found = check_pair(student, teacher, beta, rows).values;
      for (std::int64_t row = 0; row < rows; ++row) {
        const auto exact =
            static_cast<double>(reference_divergence(own[row], other[row], beta, 0).value.value);
        EXPECT_NEAR(found[row], exact, exact * 0.005);
      }
    }
  }
}

TEST_P(DivergenceCases, AddsUpLongRisingRows) {
  const std::int64_t width = is_emulated() ? 100000 : 3000000;
  Values student(width);
  Values teacher(width);
  for (std::int64_t at = 0; at < width; ++at) {
    teacher[at] = 3.0 * static_cast<double>(at) / static_cast<double>(width);
    student[at] = 1.1 * teacher[at];
  }
  check_pair(student, teacher, 0);
}

TEST_P(DivergenceCases, ReadsNoRowThatIsMasked) {
  Case call = pair_of(Values(600, nan), Values(600, nan), 0, 2);
  call.row_mask = ScoredRows::filled(DType::boolean, {2, 1}, {0, 0});
  call.reduction = Reduction::mean;
  call.is_unread = true;
  EXPECT_EQ(check(std::move(call)).values[0], 0);
}

TEST_P(DivergenceCases, TakesArraysOfNoElements) {
  for (const Shape& shape : {Shape{0, 3, 1}, Shape{2, 0, 1}}) {
    for (const Reduction reduction : {Reduction::none, Reduction::mean}) {
      check({.rows = {shape},
             .logits = {HostArray(DType::f32, shape), HostArray(DType::f32, shape)},
             .reduction = reduction});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Divergence, DivergenceCases, testing::ValuesIn(planned_targets()),
                         testing::PrintToStringParamName());

using DivergencePlans = DivergenceTest;

TEST_P(DivergencePlans, ServeAVocabularyWithClustersAndWithout) {
  const auto check_vocabulary = [&] {
    Random random(2);
    const Shape shape{2, 50257, 1};
    const auto array = [&] {
      return ScoredRows::filled(DType::bf16, shape, random.normal(count_of(shape), 3));
    };
    check({.rows = {shape},
           .logits = {array(), array()},
           .reduction = Reduction::mean,
           .wanted = {true, false}});
  };
  check_vocabulary();
  if (!is_emulated()) return;
  use(emulated_accelerator({75, 40, 1024, 64 << 10, 1, 3}));
  check_vocabulary();
}

INSTANTIATE_TEST_SUITE_P(Divergence, DivergencePlans, testing::ValuesIn(accelerated_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace softlight::test
