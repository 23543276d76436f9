// Any type in, any type out: the input is never rounded, and the result only once.
#include <algorithm>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

/// Random rows, beside the special values and the ends of the range of `dtype`.
Values values_for(DType dtype, std::int64_t rows, std::int64_t width) {
  const Format& format = format_of(dtype);
  Values values = Random(6).normal(rows * width, 4);
  const auto row = [&](int number) { return values.begin() + number * width; };
  std::fill(row(1), row(2), -inf);
  *(row(2) + 5) = nan;
  *(row(4) - 1) = inf;
  std::fill(row(4), row(5), -format.largest);
  *(row(5) + 1) = format.largest;
  *(row(5) + 2) = -format.largest;
  *(row(6) + 3) = format.smallest();
  *(row(6) + 4) = -inf;
  return values;
}

TEST_P(InSlices, EveryPairOfTypes) {
  int index = 0;
  for (const DType in : all_dtypes) {
    for (const DType out : all_dtypes) {
      if (!takes(index++)) continue;
      // The rotations differ in length, so the schedules and pairs meet in many ways.
      const Form form = std::array{forms::softmax, forms::log_softmax, forms::softmin.and_lse(),
                                   forms::logsumexp, forms::softmax}
                            .at((index + target().turn) % 5);
      const Shape shape{usual_rows, index % 3 == 0 ? usual_width() : 256};
      check(arranged({.form = form,
                      .shape = shape,
                      .dtype = in,
                      .x = {.values = values_for(in, shape[0], shape[1])},
                      .out = {.dtype = out}}));
    }
  }
}

TEST_P(InSlices, GradientsOfMixedTypes) {
  using enum DType;
  struct Mix {
    Form form;
    DType saved, grad, dx;
  };
  int index = 0;
  for (const Mix& mix : {Mix{forms::softmax_from_y, bf16, bf16, bf16},
                         {forms::log_from_y, f16, f16, f16},
                         {forms::softmax_from_y, f32, f32, f16},
                         {forms::softmax_from_x, f16, f32, f16},
                         {forms::log_from_x.and_lse(), bf16, f32, bf16},
                         {forms::logsumexp_from_x, f16, f16, f16},
                         {forms::softmax_from_x.and_lse(), f64, f64, f64},
                         {forms::log_from_y, f64, f64, f32},
                         {forms::softmin_from_y, bf16, f16, f64}}) {
    if (!takes(index++)) continue;
    const Shape shape{usual_rows, index % 2 == 0 ? usual_width() : 256};
    check(arranged({.form = mix.form,
                    .shape = shape,
                    .x = {.dtype = mix.saved, .values = values_for(mix.saved, shape[0], shape[1])},
                    .grad = {.dtype = mix.grad},
                    .out = {.dtype = mix.dx}}));
  }
}

TEST_P(OnEverySchedule, SixteenBitAccumulateRoundsOnce) {
  int index = 0;
  for (const DType dtype : {DType::f16, DType::bf16}) {
    if (!takes(index++)) continue;
    DenseCall call = usual_call(forms::softmax);
    call.dtype = dtype;
    call.options.accumulate = true;
    call.out.values = Random(7).normal(count_of(call.shape), 0.01);
    check(call);
  }
}

// Each result lies just past a tie of the 16-bit type, and on the tie once it is rounded to f32.
TEST_P(AsPlanned, F64ResultsReachSixteenBitsInOneRounding) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const double step = 64 * format_of(dtype).eps;
    const Values x{0, -(64 + step / 2 + 0x1p-30), -(64 + 3 * step / 2 - 0x1p-30)};
    const Values y = check({.form = forms::log_softmax,
                            .shape = {3},
                            .dtype = DType::f64,
                            .x = {.values = x},
                            .out = {.dtype = dtype}})
                         .out;
    EXPECT_EQ(y.at(1), -(64 + step));
    EXPECT_EQ(y.at(2), -(64 + step));
  }
}

TEST_P(AsPlanned, ResultsInTheSubnormalRangeOfTheirType) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    // Every exponential is a normal number; the quotients are not.
    Values x(64, 0);
    const double deepest = dtype == DType::f16 ? -14 : -87;
    for (int index = 0; index < 32; ++index) x[index] = deepest + 0.25 * index;
    check({.shape = {64}, .x = {.values = x}, .out = {.dtype = dtype}});
  }
}

TEST_P(AsPlanned, F16InAndF32OutOnAxisOneGivesAnF16Gradient) {
  const Shape shape{3, 37, 8};
  const Options options{.dim = 1};
  const Operand wide{.dtype = DType::f32};
  check({.shape = shape, .dtype = DType::f16, .options = options, .out = wide});
  check({.form = forms::softmax_from_y,
         .shape = shape,
         .dtype = DType::f16,
         .options = options,
         .x = wide,
         .grad = wide});
}

}  // namespace
}  // namespace softlight::test
