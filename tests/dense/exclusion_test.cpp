// Masks, lengths and bands; and the special values that come with them and with sinks.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

/// Which elements are not 0, as a string of a character each.
std::string pattern_of(const Values& values) {
  std::string pattern;
  for (const double value : values) pattern += value == 0 ? '.' : '#';
  return pattern;
}

/// Every kind of row under every kind of mask, with each sink in turn.
struct Table {
  Table(std::int64_t width, const Values& sinks) {
    const Values finite = Random(1).normal(width, 3);
    const auto with = [](Values row, std::int64_t index, double value) {
      row.at(index) = value;
      return row;
    };
    const Values ones(width, 1);
    Values odd(width);
    for (std::int64_t index = 1; index < width; index += 2) odd[index] = 1;
    const std::int64_t middle = width / 4 * 2;
    for (const double sink : sinks) {
      for (const Values& row :
           {finite, Values(width, -inf), with(finite, 1, -inf), with(finite, middle, nan),
            with(finite, middle, inf), with(with(finite, 1, inf), width - 1, nan),
            with(Values(width, -inf), middle, 2.5), Values(width, nan)}) {
        for (const Values& mask : {ones, Values(width), odd, with(Values(width), middle, 1)}) {
          x_rows.push_back(row);
          masks.insert(masks.end(), mask.begin(), mask.end());
          row_sinks.push_back(sink);
        }
      }
    }
  }

  std::vector<Values> x_rows;
  Values masks;
  Values row_sinks;
};

TEST_P(OnEverySchedule, SpecialValuesUnderAMask) {
  const Table table(usual_width(), {-inf});
  int index = 0;
  for (const Form& form : usual_forms) {
    if (!takes(index++, 4)) continue;
    DenseCall call = call_on(form, table.x_rows);
    call.extras[Role::mask].values = table.masks;
    for (const Empty empty : {Empty::zero, Empty::nan}) {
      call.options.empty = empty;
      call.spoils_excluded = !call.spoils_excluded;
      check(arranged(call));
    }
  }
}

TEST_P(InSlices, SpecialValuesUnderAMaskAndASink) {
  const Table table(usual_width(), {1.5, 200, -inf, inf, nan});
  int index = 0;
  for (const Form& form : usual_forms) {
    if (!takes(++index, 4)) continue;
    DenseCall call = call_on(form, table.x_rows);
    call.extras = {{Role::mask, {.values = table.masks}},
                   {Role::sink, {.values = table.row_sinks}}};
    if (form.is_backward()) call.extras[Role::bias] = call.extras[Role::grad_bias] = {};
    if (form.is_backward() && !form.from_y) call.extras[Role::grad_sink] = {};
    call = with_sink_probability(call);
    for (const Empty empty : {Empty::zero, Empty::nan}) {
      call.options.empty = empty;
      call.spoils_excluded = !call.spoils_excluded;
      check(arranged(call));
    }
  }
}

TEST_P(OnEverySchedule, ExcludedNanLeavesNoTrace) {
  Values row(usual_width(), nan);
  row[0] = row[1] = 1;
  DenseCall call = call_on(forms::softmax, {row});
  call.extras[Role::lengths] = {.values = {2}, .shape = Shape{}};
  const Values y = check(call).out;
  EXPECT_EQ(Values(y.begin(), y.begin() + 3), (Values{0.5, 0.5, 0}));
  if (!takes(0, 2)) return;
  call.form = forms::softmax_from_x;
  call.spoils_excluded = true;
  EXPECT_TRUE(std::ranges::all_of(check(call).out, [](double dx) { return std::isfinite(dx); }));
}

// The bound grows with the size of a bias, so it would let any value pass here.
TEST_P(OnEverySchedule, AdditiveMasks) {
  const std::int64_t width = usual_width();
  DenseCall call = call_on(forms::softmax, {Random(3).normal(width)});
  Values bias(count_of(call.shape), -FLT_MAX);
  const std::int64_t live = std::min<std::int64_t>(33, width - 1);
  std::fill_n(bias.begin() + width, width, -inf);
  std::fill_n(bias.begin() + width, live, -20000);
  bias[2 * width + 5] = 0;
  call.extras[Role::bias].values = bias;
  const Values y = check(arranged(call)).out;
  for (std::int64_t index = 0; index < width; ++index) {
    ASSERT_FLOAT_EQ(y[index], 1 / static_cast<double>(width));
    ASSERT_EQ(y[2 * width + index], index == 5 ? 1 : 0);
  }
  EXPECT_NEAR(std::accumulate(y.begin() + width, y.begin() + width + live, 0.0), 1, 3e-6);

  // Nor may a fused multiply-add see a huge score twice, rounded in two ways.
  call.x.values.assign(bias.size(), 1);
  call.x.values[width / 2] = 1.1e12;
  call.options.scale = 0.1;
  call.extras[Role::bias].values = Random(4).normal(count_of(call.shape), 1e5);
  if (takes(0, 2)) {
    EXPECT_EQ(check(arranged(call)).out[width / 2], 1);
  }
}

TEST_P(OnEverySchedule, EveryEdgeOfARange) {
  const std::int64_t width = usual_width();
  int index = 0;
  for (const Form& form : {forms::log_softmax.and_lse(), forms::softmax_from_y}) {
    if (!takes(index++, 2)) continue;
    DenseCall call = usual_call(form);
    call.spoils_excluded = true;
    Values& lengths = call.extras[Role::lengths].values;
    for (std::int64_t row = 0; row < usual_rows; ++row) {
      lengths.push_back(static_cast<double>(row % 3 == 0 ? row - 3 : width + 12 - row));
    }
    for (const std::int64_t diagonal :
         Shape{0, -5, 9, width / 2, width - usual_rows, width - 3, INT64_MAX, INT64_MIN}) {
      for (const Window& window :
           {Window{0, 0}, {2, 3}, {width / 3, 0}, {INT64_MAX, 0}, {1, INT64_MAX}}) {
        call.options = {.causal = window.right == 0, .window = window, .diagonal = diagonal};
        check(call);
      }
    }
  }
}

TEST_P(AsPlanned, BandsOfKnownShape) {
  const auto pattern = [&](const Options& options) {
    return pattern_of(check({.shape = {3, 5}, .options = options}).out);
  };
  EXPECT_EQ(pattern({.causal = true}),
            "###.."
            "####."
            "#####");
  EXPECT_EQ(pattern({.causal = true, .diagonal = 0}),
            "#...."
            "##..."
            "###..");
  EXPECT_EQ(pattern({.causal = true, .diagonal = -1}),
            "....."
            "#...."
            "##...");
  EXPECT_EQ(pattern({.window = Window{1, 0}}),
            ".##.."
            "..##."
            "...##");
  EXPECT_EQ(pattern({.window = Window{0, 2}, .diagonal = 1}),
            ".###."
            "..###"
            "...##");
  EXPECT_EQ(pattern({.causal = true, .window = Window{1, 2}, .diagonal = 0}),
            "#...."
            "##..."
            ".##..");
}

TEST_P(AsPlanned, BandOverMoreQueriesThanKeysOrOnlyOne) {
  for (const Shape& shape : {Shape{2, 9, 4}, {3, 1, 40}, {2, 5, 1}}) {
    check({.shape = shape, .options = {.window = Window{2, 1}}});
  }
}

TEST_P(AsPlanned, MaskIsBroadcastByItsShapeWhenBatchEqualsLength) {
  const auto pattern = [&](const Shape& shape) {
    return pattern_of(check({.shape = {2, 2, 2},
                             .extras = {{Role::mask, {.values = {1, 0, 1, 1}, .shape = shape}}}})
                          .out);
  };
  EXPECT_EQ(pattern({2, 2}), "#.###.##");
  EXPECT_EQ(pattern({2, 1, 2}), "#.#.####");
  EXPECT_EQ(pattern({2, 2, 1}), "##..####");
}

TEST_P(AsPlanned, EachRowOnAxisOneOfThreeHasItsOwnLength) {
  DenseCall call{.shape = {2, 3, 2},
                 .options = {.dim = 1},
                 .extras = {{Role::lengths, {.dtype = DType::i64, .values = {1, 3, 0, 2}}}}};
  EXPECT_EQ(pattern_of(check(call).out),
            "##.#.#"
            ".#.#..");
  call.x.layout = call.out.layout = flipped(call.shape, 1);
  EXPECT_EQ(pattern_of(check(call).out),
            "##.#.#"
            ".#.#..");
  check({.form = forms::log_from_y,
         .shape = {5, 37, 24},
         .options = {.dim = 1},
         .extras = {{Role::lengths, {.shape = Shape{5, 1, 24}}}},
         .spoils_excluded = true});
}

}  // namespace
}  // namespace softlight::test
