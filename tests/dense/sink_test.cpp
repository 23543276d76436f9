// The sink's probability, and the gradient that a backward call from y makes of it.
#include <cmath>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

DenseCall with_sinks(DenseCall call, Values sinks) {
  call.extras[Role::sink] = {.dtype = DType::f32, .values = std::move(sinks)};
  return with_sink_probability(std::move(call));
}

TEST_P(OnEverySchedule, SinkProbabilityAndTheGradientFromIt) {
  for (const Form& form : {forms::softmax, forms::softmax_from_y.and_lse()}) {
    check(with_sinks(usual_call(form), Random(3).normal(usual_rows, 10)));
  }
}

// Here exp(sink - lse) is wrong from the third digit on, and 1 - sum y from the first.
TEST_P(AsPlanned, SinkProbabilityKeepsItsDigits) {
  const DenseCall call{.shape = {2, 2}, .x = {.values = {1e5, 1e5, 0, 0}}};
  const Values found = check(with_sinks(call, {1e5, -60})).of(Role::sink_probability);
  EXPECT_NEAR(found[0], 1.0 / 3, 1e-7);
  EXPECT_NEAR(found[1] / std::exp(-60.0), 0.5, 1e-5);
}

TEST_P(AsPlanned, SinkProbabilityOfGreedyRows) {
  DenseCall call{
      .shape = {3, 2}, .options = {.temperature = 0}, .x = {.values = {1, 1, 0, -1, -1, -2}}};
  EXPECT_EQ(check(with_sinks(call, {0, 0, 0})).of(Role::sink_probability), (Values{0, 0.5, 1}));
  call.form = forms::softmax_from_y.and_lse();
  EXPECT_EQ(check(with_sinks(call, {0, 0, 0})).of(Role::grad_sink), (Values{0, 0, 0}));
}

// With nothing included, only the sink's probability tells these rows apart.
TEST_P(AsPlanned, SinkProbabilityOfRowsThatIncludeNothing) {
  for (const std::int64_t width : {2, 0}) {
    DenseCall call = with_sinks({.shape = {3, width},
                                 .options = {.empty = Empty::nan},
                                 .extras = {{Role::lengths, {.values = {0, 0, 0}}}}},
                                {0, -inf, nan});
    const Values probability = check(call).of(Role::sink_probability);
    EXPECT_EQ(probability[0], 1);
    EXPECT_EQ(probability[1], 0);
    EXPECT_TRUE(std::isnan(probability[2]));

    call.extras.erase(Role::sink_probability);
    call.form = forms::softmax_from_y.and_lse();
    call.lse.values = {7, 7, 7};
    const Values gradient = check(with_sink_probability(call)).of(Role::grad_sink);
    EXPECT_EQ(gradient[0], 7);
    EXPECT_TRUE(std::isnan(gradient[1]) && std::isnan(gradient[2]));
  }
}

TEST_P(AsPlanned, SinkProbabilityChangesNoOtherBit) {
  for (const Form& form : {forms::softmin, forms::softmin_from_y}) {
    const DenseCall call{.form = form, .shape = {6, 40}, .options = {.sink = 0.0}};
    EXPECT_TRUE(same_bits(check(with_sink_probability(call)).out, check(call).out)) << form.name;
  }
}

TEST_P(AsPlanned, GradientOfOneSinkForEachHeadFromUndroppedY) {
  check(with_sink_probability({.form = forms::softmax_from_y,
                               .shape = {3, 4, 16, 16},
                               .dtype = DType::bf16,
                               .options = {.scale = 0.125, .causal = true, .dropout = 0.1},
                               .extras = {{Role::sink, {.shape = Shape{1, 4, 1}}}}}));
}

}  // namespace
}  // namespace softlight::test
