// Special values, and the rows on which softmax kernels are known to lose digits or overflow.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <vector>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

/// `filler`, but for `values` at the front, spread out, and at the back: so they meet in one
/// thread, across threads and blocks, and in the ragged end.
void add_placements(std::vector<Values>& rows, const Values& values, const Values& filler) {
  const std::int64_t width = std::ssize(filler);
  const std::int64_t count = std::ssize(values);
  const std::int64_t apart = width / (count + 1);
  for (const auto& [first, step] :
       {std::pair<std::int64_t, std::int64_t>{0, 1}, {apart, apart}, {width - count, 1}}) {
    Values& row = rows.emplace_back(filler);
    for (std::int64_t index = 0; index < count; ++index) row[first + index * step] = values[index];
  }
}

std::vector<Values> special_rows(std::int64_t width) {
  Random random(1);
  const Values finite = random.normal(width, 3);
  const Values nothing(width, -inf);
  std::vector<Values> rows{finite, nothing, finite, Values(width, nan), Values(width, inf), finite};
  for (const Values& values : {Values{-inf}, {nan}, {inf}, {inf, inf}, {inf, nan}, {nan, -inf}}) {
    add_placements(rows, values, finite);
  }
  for (const Values& values : {Values{2.5}, {nan}, {inf}, {0.0, -0.0}}) {
    add_placements(rows, values, nothing);
  }
  rows.push_back(finite);
  std::fill_n(rows.back().begin(), width / 2, -inf);
  return rows;
}

std::vector<Values> hard_finite_rows(std::int64_t width) {
  std::vector<Values> rows;
  for (const double value : {double{-FLT_MAX}, double{FLT_MAX}, -245000.0, 1e8, 0.0, 1e-41}) {
    rows.emplace_back(width, value);
  }
  for (const Values& values : {Values{1e8, 1e8},
                               {-245000, -245000},
                               {0, -10},
                               {-20, 0},
                               {0, -80},
                               {0, -87, -88, -103, -105},
                               {FLT_MAX, -FLT_MAX},
                               {5, 5, 5 - 0x1p-21}}) {
    add_placements(rows, values, Values(width, -inf));
  }
  add_placements(rows, {0}, Values(width, -FLT_MAX));
  add_placements(rows, {30}, Values(width, 0));
  return rows;
}

TEST_P(OnEverySchedule, SpecialValues) {
  for (const Form& form : usual_forms) {
    for (const Empty empty : {Empty::zero, Empty::nan}) {
      DenseCall call = call_on(form, special_rows(usual_width()));
      call.options.empty = empty;
      check(call);
    }
  }
}

TEST_P(OnEverySchedule, EmptyRowHasZeroGradientWhateverComesFromUpstream) {
  const std::int64_t width = usual_width();
  for (const Form& form : usual_forms) {
    if (!form.is_backward()) continue;
    DenseCall call = call_on(form, {Values(width, -inf), Values(width, 1), Values(width, -inf)});
    const std::int64_t per_row = form.takes_lse() ? width : 1;
    call.grad.values = Random(2).normal(call.shape[0] * per_row);
    std::fill_n(call.grad.values.begin(), per_row, nan);
    call.grad.values[2 * per_row - 1] = nan;
    call.grad.values[2 * per_row] = inf;
    const Values dx = check(call).out;
    EXPECT_EQ(std::count(dx.begin(), dx.begin() + width, 0.0), width) << form.name;
  }
}

TEST_P(OnEverySchedule, NanOrInfinityFromUpstreamStaysInItsRow) {
  for (const Form& form : usual_forms) {
    if (!form.is_backward()) continue;
    DenseCall call = usual_call(form);
    const std::int64_t per_row = form.takes_lse() ? usual_width() : 1;
    call.grad.values = Random(2).normal(usual_rows * per_row);
    call.grad.values[2 * per_row - 1] = nan;
    call.grad.values[5 * per_row] = -inf;
    check(call);
  }
}

TEST_P(OnEverySchedule, HardFiniteRows) {
  for (const Form& form : usual_forms) check(call_on(form, hard_finite_rows(usual_width())));
}

TEST_P(OnEverySchedule, KnownValuesOfShortRows) {
  const auto first_of = [&](const Form& form, DType dtype, Values row) {
    row.resize(usual_width(), -inf);
    DenseCall call = call_on(form, {row});
    call.dtype = dtype;
    return check(call).out.at(0);
  };
  const Form log_softmax = forms::log_softmax.and_lse();
  EXPECT_FLOAT_EQ(first_of(log_softmax, DType::f32, {1e8, 1e8}), -std::numbers::ln2);
  EXPECT_NEAR(first_of(log_softmax, DType::f32, {0, -20}), -2.0611536e-9, 1.5e-14);
  EXPECT_NEAR(first_of(forms::logsumexp, DType::f64, {0, -40}), 4.248354255291589e-18, 1e-31);
  EXPECT_EQ(first_of(forms::softmax, DType::f32, {-245000, -245000}), 0.5);
}

// The bound grows with the size of a scaled score, so it would let any value pass here.
TEST_P(OnEverySchedule, ExponentAtAHugeScaledMaximumIsExactlyZero) {
  std::vector<Values> rows;
  for (const double score : {1.1e12, 3.3e25, 7.7e37})
    add_placements(rows, {score}, Values(usual_width(), 1));
  DenseCall call = call_on(forms::softmin, rows);
  for (const double scale : {-0.1, -3.7}) {
    call.options.scale = scale;
    Values one_hot = call.x.values;
    for (double& value : one_hot) value = value == 1 ? 0 : 1;
    EXPECT_TRUE(check(call).out == one_hot) << "scale " << scale;
  }
}

TEST_P(OnEverySchedule, PaddingLanesCarryNoWeight) {
  Values row = Random(3).normal(33);
  for (double& value : row) value -= 20000;
  check(call_on(forms::softmax, {row}));
}

TEST_P(OnEverySchedule, F64ZerosOfOddWidth) {
  const DenseCall call{.shape = {2, 781}, .dtype = DType::f64, .x = {.values = Values(2 * 781, 0)}};
  for (const double value : check(arranged(call)).out) ASSERT_DOUBLE_EQ(value, 1.0 / 781);
}

TEST_P(AsPlanned, RowsOfTwo) {
  const Values x{1e8, 1e8, 0, -20, -245000, -245000, -FLT_MAX, -FLT_MAX, 0, -40, -inf, -inf};
  check({.shape = {6, 2}, .x = {.values = x}});
  check({.form = forms::log_softmax, .shape = {6, 2}, .x = {.values = x}});
  check({.form = forms::logsumexp, .shape = {6, 2}, .dtype = DType::f64, .x = {.values = x}});
}

}  // namespace
}  // namespace softlight::test
