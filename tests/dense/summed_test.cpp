// The gradients of biases, sinks and temperatures, summed over the axes that they broadcast along.
#include <algorithm>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

DenseCall with_bias_gradient(DenseCall call, const Shape& bias) {
  call.extras[Role::bias].shape = bias;
  call.extras[Role::grad_bias].dtype = DType::f32;
  return call;
}

TEST_P(OnEverySchedule, BiasGradientInAnyNumberOfTurnsWithTheSameBits) {
  DenseCall call = with_bias_gradient(
      arranged({.form = forms::softmax_from_y, .shape = {40, usual_width()}}), {usual_width()});
  // The first leaves rows over.
  for (const int turns : {31, 3, 20, 1}) {
    call.turns = turns;
    EXPECT_TRUE(same_bits(check(call), check(call))) << turns << " turns";
    if (!takes_extras()) break;
  }
}

TEST_P(AsPlanned, BiasGradientOverEverySetOfAxes) {
  const Shape shape{5, 3, 24};
  for (int axes = 0; axes < 8; ++axes) {
    if (!takes(axes, 3)) continue;
    Shape bias = shape;
    for (int axis = 0; axis < 3; ++axis) bias[axis] = (axes >> axis & 1) == 0 ? shape[axis] : 1;
    check(with_bias_gradient({.form = forms::log_from_x.and_lse(), .shape = shape}, bias));
  }
}

TEST_P(AsPlanned, EverySummedGradientHasTheSameBitsOnEachRun) {
  const DenseCall call{.form = forms::softmax_from_x,
                       .shape = {7, 4, 16, 32},
                       .dtype = DType::bf16,
                       .options = {.scale = 0.125, .accumulate = true, .dropout = 0.1},
                       .extras = {{Role::bias, {.shape = Shape{7, 1, 1, 32}}},
                                  {Role::second_bias, {.shape = Shape{4, 16, 32}}},
                                  {Role::sink, {.shape = Shape{1, 4, 1}}},
                                  {Role::temperature, {.shape = Shape{}}},
                                  {Role::grad_bias, {.dtype = DType::f32}},
                                  {Role::second_grad_bias, {}},
                                  {Role::grad_sink, {.dtype = DType::f32}},
                                  {Role::grad_temperature, {.dtype = DType::f32}}}};
  const Outcome first = check(call);
  for (int run = 0; run < 3; ++run) EXPECT_TRUE(same_bits(check(call), first));
}

// Equal terms of one sign: a 16-bit sum would stall, and a long chain of f32 additions drift.
TEST_P(AsPlanned, LongSumsKeepTheirDigits) {
  const std::int64_t rows = target().machine == Machine::emulation ? 5003 : 200003;
  DenseCall call =
      with_bias_gradient({.form = forms::log_from_x,
                          .shape = {rows, 2},
                          .dtype = DType::bf16,
                          .x = {.values = Values(2 * rows, 1)},
                          .grad = {.values = joined({std::size_t(rows), Values{0.7, 0}})},
                          .turns = 32},
                         {2});
  call.options.sink = 0.3;
  call.extras[Role::grad_sink].dtype = DType::f32;
  check(call);
}

TEST_P(AsPlanned, SumsOverNothingAreZero) {
  for (const Shape& shape : {Shape{0, 3, 4}, {2, 0, 4}, {2, 3, 0}}) {
    const Outcome outcome = check({.form = forms::softmax_from_x,
                                   .shape = shape,
                                   .extras = {{Role::bias, {.shape = Shape{shape[2]}}},
                                              {Role::second_bias, {.shape = Shape{shape[1], 1}}},
                                              {Role::sink, {.shape = Shape{1, shape[1]}}},
                                              {Role::temperature, {.shape = Shape{}}},
                                              {Role::grad_bias, {}},
                                              {Role::second_grad_bias, {}},
                                              {Role::grad_sink, {}},
                                              {Role::grad_temperature, {}}}});
    for (const auto& [role, values] : outcome.extras) {
      EXPECT_EQ(values, Values(values.size(), 0)) << name_of(role) << " of " << text_of(shape);
    }
  }
}

TEST_P(AsPlanned, SinkOfARowWithNoElementsIsItsLogsumexp) {
  const std::map<Role, Operand> sink{{Role::sink, {.values = {1.5, -inf, -3}}}};
  EXPECT_EQ(check({.form = forms::logsumexp, .shape = {3, 0}, .extras = sink}).out,
            (Values{1.5, -inf, -3}));
  DenseCall backward{.form = forms::logsumexp_from_x,
                     .shape = {3, 0},
                     .grad = {.values = {2, 3, 4}},
                     .extras = sink};
  backward.extras[Role::grad_sink] = {};
  EXPECT_EQ(check(backward).of(Role::grad_sink), (Values{2, 0, 4}));
}

TEST_P(AsPlanned, GradientOfAZeroDimensionalCall) {
  check({.form = forms::log_from_x.and_lse(),
         .options = {.sink = 0.5},
         .extras = {{Role::bias, {}},
                    {Role::temperature, {}},
                    {Role::grad_bias, {}},
                    {Role::grad_sink, {}},
                    {Role::grad_temperature, {}}}});
}

// y holds all that the gradient of a bias needs.
TEST_P(AsPlanned, BiasGradientFromYWithoutTheBias) {
  check({.form = forms::softmax_from_y,
         .shape = {6, 40},
         .options = {.scale = 0.25, .temperature = 2},
         .extras = {{Role::second_grad_bias, {.shape = Shape{40}}}}});
}

}  // namespace
}  // namespace softlight::test
