// Long f32 sums and many rescales fail on a plateau and on a ramp, while random rows pass.
#include <algorithm>
#include <cmath>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

Values plateau(std::int64_t length) {
  Values row(length, -1);
  row[0] = 0;
  return row;
}

/// Every element is a new maximum, so a running state is rescaled at each step.
Values ramp(std::int64_t length) {
  Values row(length);
  for (std::int64_t index = 0; index < length; ++index) {
    row[index] = static_cast<double>(index) / static_cast<double>(length);
  }
  return row;
}

TEST_P(OnEverySchedule, PlateauRampAndLoneScoreAtTheLongestWidth) {
  for (const std::int64_t length : {151936, 100000, 32768, 8192, 2048, 512, 200}) {
    Values lone(length, -inf);
    lone[length / 2] = -3;
    DenseCall call{.shape = {3, length},
                   .x = {.values = joined({plateau(length), ramp(length), lone})}};
    if (!check_if_legal(arranged(call))) continue;
    call.form = forms::log_from_x;
    call.grad.values = Values(3 * length, 0.1);
    if (check_if_legal(arranged(call))) return;
  }
  FAIL() << "no width suits this schedule";
}

TEST_P(AsPlanned, PlateauRampAndLoneScoreOfVocabularyWidth) {
  Values lone(100000, -inf);
  lone[50000] = 0;
  check({.shape = {100000}, .x = {.values = lone}});
  check({.form = forms::log_softmax.and_lse(),
         .shape = {2, 151936},
         .x = {.values = joined({plateau(151936), ramp(151936)})}});
}

/// The general reference would take far longer than the call, so this has its own: the bounds of
/// softmax and of logsumexp, for a row whose scores lie within 1 of its unique maximum.
class SixteenMillion : public OnTarget {
 protected:
  void check_row(Values (*make_row)(std::int64_t)) {
    const std::int64_t length = takes_extras() ? 1 << 24 : 1 << 21;
    const Values row = make_row(length);
    const double max = std::ranges::max(row);
    const DenseCall call{.form = forms::softmax.and_lse(), .shape = {length}};
    HostArrays arrays;
    arrays.try_emplace(Role::x, DType::f32, call.shape).first->second.assign(row);
    Sum total;
    for (const double score : row) total.add(std::exp(score - max));
    const auto log_total = static_cast<double>(std::log(total.value()));
    const double eps = format_of(DType::f32).eps;
    const double bound = (16 + 2 * std::log(length)) * eps;

    for (const auto& backend : backends()) {
      HostArray& out =
          arrays.insert_or_assign(Role::out, HostArray(DType::f32, call.shape)).first->second;
      HostArray& lse = arrays.insert_or_assign(Role::lse, HostArray(DType::f32, {})).first->second;
      SCOPED_TRACE(backend->run(call, arrays).value());
      EXPECT_NEAR(lse.values()[0], max + log_total,
                  log_total * bound + (max + log_total) * eps / 2);
      const auto* y = static_cast<const float*>(out.view().data);
      std::int64_t wrong = 0;
      for (std::int64_t index = 0; index < length; ++index) {
        const double depth = max - row[index];
        const double exact = std::exp(-depth - log_total);
        wrong += std::abs(y[index] - exact) <= exact * (bound + 2 * depth * eps) ? 0 : 1;
      }
      EXPECT_EQ(wrong, 0);
    }
  }
};

TEST_P(SixteenMillion, Plateau) { check_row(plateau); }

TEST_P(SixteenMillion, Ramp) { check_row(ramp); }

TEST_P(SixteenMillion, PlateauAndRampDownColumns) {
  const std::int64_t length = takes_extras() ? 1 << 24 : 1 << 16;
  const DenseCall call{.form = forms::logsumexp, .shape = {2, length}};
  HostArrays arrays;
  arrays.try_emplace(Role::x, DType::f32, call.shape, transposed(call.shape))
      .first->second.assign(joined({plateau(length), ramp(length)}));
  const auto n = static_cast<double>(length);
  const Values exact{std::log1p((n - 1) * std::exp(-1)),
                     std::log(std::expm1(1) / std::expm1(1 / n))};
  const double bound = (16.5 + 2 * std::log(n)) * format_of(DType::f32).eps;
  for (const auto& backend : backends()) {
    const HostArray& out =
        arrays.insert_or_assign(Role::out, HostArray(DType::f32, {2})).first->second;
    SCOPED_TRACE(backend->run(call, arrays).value());
    for (const int row : {0, 1}) EXPECT_NEAR(out.values()[row], exact[row], exact[row] * bound);
  }
}

INSTANTIATE_TEST_SUITE_P(, SixteenMillion, ::testing::ValuesIn(machine_targets()), name_of_target);

}  // namespace
}  // namespace softlight::test
