// Dropout drops what its definition says, and `dropout_mask` tells the same.
#include <algorithm>

#include "dense/fixture.hpp"
#include "support/dropout.hpp"
#include "support/mirror.hpp"

namespace softlight::test {
namespace {

Values nonzero(Values values) {
  for (double& value : values) value = value == 0 ? 0 : 1;
  return values;
}

class DropoutMask : public OnTarget {
 protected:
  /// The mask for `call`, from its seed array if it has one.
  Values draw(const DenseCall& call, DType dtype, std::int64_t offset = 0) {
    const Shape bytes{(count_of(call.shape) + 7) / 8};
    HostArray out(dtype, dtype == DType::u8 ? bytes : call.shape, {.offset = offset});
    HostArray seed =
        make_arrays({.extras = {{Role::seed, {.layout = {{-3}}}}}, .philox = call.philox})
            .at(Role::seed);
    const auto seed_in = [&](const View& view) {
      return call.has(Role::seed) ? Seed(ConstView(view)) : Seed(call.philox);
    };
    if (target().machine == Machine::cpu) {
      dropout_mask(Dims(call.shape), call.options.dropout, seed_in(seed.view()), out.view());
    } else {
      const Mirror out_mirror(accelerator(), out);
      const Mirror seed_mirror(accelerator(), seed);
      accelerator().confine({out_mirror.region(), seed_mirror.region()});
      CudaBackend(accelerator())
          .draw_mask(call.shape, call.options.dropout, seed_in(seed_mirror.view()),
                     out_mirror.view());
      out_mirror.fetch();
    }
    EXPECT_TRUE(out.guards_intact()) << text_of(call);
    return out.values();
  }

  void expect_both_forms(const DenseCall& call, std::int64_t offset = 0) {
    const Values mask = drawn_mask(call.philox, call.options.dropout, count_of(call.shape));
    EXPECT_TRUE(draw(call, DType::boolean, offset) == mask) << text_of(call) << ", at " << offset;
    EXPECT_TRUE(draw(call, DType::u8, offset) == packed(mask))
        << text_of(call) << ", at " << offset;
  }
};

TEST_P(DropoutMask, OfAnySizeAndAlignmentFromEitherSeed) {
  for (const Shape& shape :
       {Shape{}, {0, 3}, {7}, {8}, {3, 3}, {127}, {4, 32}, {5, 7, 61}, {300007}}) {
    DenseCall call{.shape = shape, .options = {.dropout = 0.3}};
    for (const std::int64_t offset : {0, 3}) expect_both_forms(call, offset);
    call.extras[Role::seed] = {};
    expect_both_forms(call, 8);
  }
}

TEST_P(DropoutMask, ChanceIsRoundedToNearestEven) {
  // With this seed the draws start 0xe8d5, 0x6627, 0xc58d, 0xe169, 0xac4c.
  DenseCall call{.shape = {5}, .philox = {0, 0}};
  const auto keeps = [&](std::int64_t element, double threshold) {
    call.options.dropout = threshold / 65536;
    expect_both_forms(call);
    return draw(call, DType::boolean).at(element) == 1;
  };
  EXPECT_TRUE(keeps(1, 0x6627 + 0.49));
  EXPECT_FALSE(keeps(1, 0x6627 + 0.5));
  EXPECT_TRUE(keeps(4, 0xac4c + 0.5));
  EXPECT_FALSE(keeps(4, 0xac4c + 0.51));

  call.shape = {400000};  // enough to meet the lowest and the highest draw
  for (const double dropout : {0.0, 0x1p-17, 0x1p-16, 1 - 0x1p-16, 1 - 0x1p-17, 1.0}) {
    call.options.dropout = dropout;
    expect_both_forms(call);
  }
}

TEST_P(DropoutMask, IsWhatTheFusedCallDrops) {
  DenseCall call{.shape = {3, 5, 67}, .options = {.dim = 1, .dropout = 0.4}};
  call.x.layout = call.out.layout = flipped(call.shape, 2);
  const Values mask = draw(call, DType::boolean);
  EXPECT_EQ(nonzero(check(call).out), mask);
  call.extras = {{Role::bit_mask, {.values = draw(call, DType::u8)}}};
  EXPECT_EQ(nonzero(check(call).out), mask);
}

INSTANTIATE_TEST_SUITE_P(, DropoutMask, ::testing::ValuesIn(machine_targets()), name_of_target);

TEST_P(OnEverySchedule, DroppedElementsAreZeroInAnyRow) {
  const std::int64_t width = usual_width();
  Values bad(width, 1);
  bad[3] = nan;
  DenseCall call = call_on(forms::softmax, {Random(1).normal(width), bad, Values(width, -inf)});
  call.extras[Role::undropped] = {};
  if (target().turn % 2 == 0) call.extras[Role::byte_mask] = {};
  call.options.empty = Empty::nan;
  for (const double dropout : {0.5, 1e-9, 1 - 1e-9, 1.0}) {
    call.options.dropout = dropout;
    check(arranged(call));
  }
}

TEST_P(OnEverySchedule, WithoutDropoutUndroppedIsTheResultBeforeItIsAdded) {
  DenseCall call = usual_call(forms::softmax);
  call.options.accumulate = target().turn % 2 == 0;
  call.extras[Role::undropped] = {};
  const Outcome outcome = check(arranged(call));
  EXPECT_EQ(same_bits(outcome.of(Role::undropped), outcome.out), !call.options.accumulate);
}

// A row that starts at any lane of a Philox block, under packs of 8.
TEST_P(OnEverySchedule, DropoutOfSixteenBitRowsBothWays) {
  int index = 0;
  for (const std::int64_t width : {usual_width(), usual_width() / 8 * 8}) {
    for (const Form& form : {forms::softmax, forms::softmax_from_x}) {
      if (!takes(index++, 4)) continue;
      check(arranged({.form = form,
                      .shape = {usual_rows, width},
                      .dtype = DType::bf16,
                      .options = {.dropout = 0.1}}));
    }
  }
}

TEST_P(AsPlanned, ChanceOfZeroIgnoresTheMask) {
  const Values y = check({.shape = {4, 16}, .extras = {{Role::byte_mask, {}}}}).out;
  EXPECT_EQ(std::ranges::count(y, 0.0), 0);
}

}  // namespace
}  // namespace softlight::test
