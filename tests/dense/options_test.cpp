// Each operation and option, on each schedule.
#include <algorithm>
#include <cmath>
#include <vector>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

TEST_P(OnEverySchedule, EveryOperation) {
  for (const Form& form : usual_forms) check(usual_call(form));
}

TEST_P(OnEverySchedule, TheOtherChoicesOfLseAndSign) {
  int index = 0;
  for (const Form& form : {forms::log_softmax, forms::softmin.and_lse(), forms::softmax_from_x,
                           forms::softmin_from_x.and_lse(), forms::softmin_from_y.and_lse(),
                           forms::log_from_y, forms::log_from_x.and_lse()}) {
    if (takes(index++)) check(usual_call(form));
  }
}

TEST_P(OnEverySchedule, InPlace) {
  for (const Form& form : usual_forms) {
    if (!form.may_run_in_place()) continue;
    DenseCall call = usual_call(form);
    call.in_place = true;
    check(call);
  }
}

TEST_P(OnEverySchedule, Accumulate) {
  int index = 0;
  for (const Form& form : forms::all) {
    if (!form.may_accumulate()) continue;
    if (!takes(index++) && form.operation != Operation::softmin) continue;
    DenseCall call = usual_call(form);
    call.options.accumulate = true;
    check(call);
    call.in_place = form.may_run_in_place();
    check(call);
  }
}

TEST_P(OnEverySchedule, AccumulateLeavesAnEmptyRowAsItWas) {
  DenseCall call =
      call_on(forms::softmin, {Values(usual_width(), inf), Values(usual_width(), nan)});
  call.options.accumulate = true;
  call.out.values = Values(count_of(call.shape), 0.375);
  EXPECT_EQ(check(call).out.at(0), 0.375);
}

TEST_P(OnEverySchedule, TemperatureBelowOneAndScaleAboveOne) {
  for (const Form& form : usual_forms) {
    DenseCall call = usual_call(form);
    call.options = {.scale = 1.3, .temperature = 0.7};
    check(call);
  }
}

TEST_P(OnEverySchedule, ScaleOfEitherSignAndZero) {
  int index = 0;
  for (const Form& form : usual_forms) {
    const bool always = form.operation == Operation::log_softmax_backward && !form.from_y;
    if (!takes(index++) && !always) continue;
    DenseCall call = usual_call(form);
    for (const auto& [scale, temperature] :
         {std::pair{0.125, 1.0}, {1.0, 2.5}, {-0.3, 1.0}, {-4.5, 1.7}, {0.0, 1.0}, {-0.0, 0.1}}) {
      call.options = {.scale = scale, .temperature = temperature};
      check(call);
    }
  }
}

TEST_P(OnEverySchedule, SpecialValuesAreJudgedAfterScaling) {
  Values one_low(usual_width(), 1);
  one_low[7] = -inf;
  Values one_high(usual_width(), 1);
  one_high.back() = inf;
  DenseCall call = call_on(forms::softmin, {one_low, one_high, Values(usual_width(), -inf),
                                            Values(usual_width(), inf), Values(usual_width(), 2)});
  for (const double scale : {1.0, -0.5, 0.0}) {
    call.options.scale = scale;
    check(call);
  }
}

TEST_P(InSlices, ExtremeScaleAndTemperature) {
  int index = 0;
  for (const Form& form : {forms::softmax.and_lse(), forms::log_softmax, forms::softmax_from_x}) {
    for (const double sign : {1.0, -1.0}) {
      if (!takes(index++)) continue;
      // x makes up for the factor, so that the scores are ordinary and the bound is tight.
      for (const auto& [scale, temperature] : {std::pair{1e30, 1.0},
                                               {1.0, 1e-36},
                                               {1e300, 1e285},
                                               {1e-200, 1e-220},
                                               {1e11, 1.0},
                                               {1e-30, 1.0},
                                               {1.0, 1e36},
                                               {1e-11, 1.0}}) {
        if ((scale > temperature) != (sign > 0)) continue;
        DenseCall call = usual_call(form);
        call.options = {.scale = sign * scale, .temperature = temperature};
        call.x.values = Random(4).normal(count_of(call.shape), 3 * temperature / scale);
        check(call);
      }
    }
  }
}

/// Small whole numbers, so that each row has several maxima and minima.
Values with_ties(const Shape& shape) {
  Values values = Random(5).normal(count_of(shape), 0.7);
  for (double& value : values) value = std::round(value);
  return values;
}

TEST_P(OnEverySchedule, GreedySharesTheWeightAmongTheMaxima) {
  int index = 0;
  for (const Form& form : {forms::softmax, forms::softmax.and_lse(), forms::softmin,
                           forms::softmax_from_x, forms::softmin_from_x, forms::softmax_from_y}) {
    const bool always = index == 0;
    if (!takes(index++) && !always) continue;
    DenseCall call = usual_call(form);
    call.options.temperature = 0;
    call.x.values = with_ties(call.shape);
    const auto row = [&](int number) { return call.x.values.begin() + number * usual_width(); };
    std::fill(row(0), row(1), -inf);
    *row(1) = nan;
    *(row(3) - 1) = inf;
    *(row(3) + 9) = -inf;
    std::fill(row(4), row(6), 0.0);
    *(row(5) + usual_width() / 2) = 1e-44;  // the smallest lead wins it all
    std::fill(row(6), row(7), -3e38);
    check(call);
  }
}

TEST_P(OnEverySchedule, TinyTemperatureIsGreedyToo) {
  DenseCall call = usual_call(forms::softmax);
  call.x.values = with_ties(call.shape);
  call.options.temperature = 0;
  const Values greedy = check(call).out;
  for (const double temperature : {1e-10, 1e-300}) {
    if (temperature < 1e-100 && !takes(0)) continue;
    call.options.temperature = temperature;
    const Values sharp = check(call).out;
    for (std::size_t index = 0; index < sharp.size(); ++index) {
      ASSERT_FLOAT_EQ(sharp[index], greedy.at(index)) << "temperature " << temperature;
    }
  }
}

}  // namespace
}  // namespace softlight::test
