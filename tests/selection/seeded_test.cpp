// Seeded mixes of options against the reference, on every back end and for every way to cut a row.
#include "selection/fixture.hpp"

namespace softlight::test {
namespace {

/// Each row has a character of its own, so that one kernel meets many.
Values random_row(Random& random, std::int64_t width) {
  Values row = random.normal(width, random.pick({1e-3, 1.0, 4.0, 30.0}));
  const auto each = [&](const auto& change) {
    for (double& value : row) value = change(value);
  };
  if (random.one_in(3)) each([](double value) { return std::round(value); });  // with -0
  if (random.one_in(8)) each([](double /*value*/) { return -2.5; });
  if (random.one_in(8)) std::ranges::sort(row);
  if (random.one_in(4)) {
    const int odds = random.pick({2, 50, 5000});
    each([&](double value) { return random.one_in(odds) ? value : -inf; });
  }
  if (random.one_in(6)) row[random.between(0, width - 1)] = random.pick({nan, inf, 60.0, 60.0});
  return row;
}

void draw_cut(Random& random, SelectionCase& call) {
  const std::int64_t width = call.rows.width();
  const auto k = [&] {
    return static_cast<double>(random.one_in(5) ? random.between(-1, 1)
                                                : random.size_up_to(width + 1));
  };
  const auto p = [&] { return random.pick({0.0, 0.1, 0.5, 0.9, 0.9, 0.97, 1 - 0x1p-22, 1.0}); };
  const auto min_p = [&] { return random.pick({0.0, 0.0, 1e-6, 0.05, 0.5, 1.0, 2.0}); };
  const auto for_each_row = [&](DType dtype, const auto& draw) {
    Values values(call.rows.rows());
    for (double& value : values) value = draw();
    return ScoredRows::filled(dtype, call.rows.row_shape(), values);
  };
  const auto step = [&](int odds, auto& number, std::optional<HostArray>& array, DType dtype,
                        const auto& draw) {
    if (random.one_in(odds)) {
      array = for_each_row(dtype, draw);
    } else if (random.one_in(odds)) {
      number = static_cast<std::remove_reference_t<decltype(number)>>(draw());
    }
  };
  step(3, call.steps.top_k, call.top_k, random.pick({DType::i32, DType::i64}), k);
  step(2, call.steps.top_p, call.top_p, random.pick({DType::f32, DType::f64}), p);
  step(4, call.steps.min_p, call.min_p, DType::f32, min_p);
  if (random.one_in(5)) {
    call.rows.temperature = 1;
    call.rows.temperatures =
        for_each_row(DType::f32, [&] { return random.pick({0.0, 0.5, 0.5, 2.0, 2.0, -1.0, nan}); });
  }
}

SelectionCase random_case(Random& random, Selection selection, std::int64_t most_width,
                          std::int64_t most_rows) {
  const std::int64_t width =
      random.one_in(2) ? random.between(1, most_width) : random.size_up_to(most_width);
  const std::int64_t inner = random.one_in(4) ? random.size_up_to(most_rows) : 1;
  const ScoredRows rows{{random.between(1, most_rows / inner), width, inner}};
  Values values(count_of(rows.shape));
  for (std::int64_t row = 0; row < rows.rows(); ++row) {
    for (std::int64_t at = 0; const double value : random_row(random, width))
      values[rows.index(rows.shape, row, at++)] = value;
  }
  const Layout layout =
      random.one_in(5) ? random.layout(rows.shape) : Layout{{}, random.one_in(4) ? 3 : 0};
  SelectionCase call{selection, rows,
                     ScoredRows::filled(random.pick(all_dtypes), rows.shape, values, layout)};
  call.rows.draw_options(random, 5);
  call.packs_mask = random.one_in(2);
  if (random.one_in(4)) call.scale = random.pick({0.3, -2.0, 1.7, 0.0});
  if (random.one_in(8)) call.softcap = 20;
  call.index_type = random.pick({DType::i32, DType::i64});
  if (random.one_in(4)) call.layout_seed = random.bits();
  if (selection != Selection::topk_softmax) draw_cut(random, call);
  if (selection == Selection::sample) {
    call.seed = {random.bits(), random.bits()};
    const Shape shape = random.one_in(4) ? Shape{2} : Shape{rows.shape[0], inner, 2};
    if (random.one_in(2))
      call.seeds = ScoredRows::filled(DType::i64, shape, random.normal(count_of(shape), 1e15));
    if (!random.one_in(3)) call.log_prob = random.pick({LogProb::raw, LogProb::processed});
    return call;
  }
  call.log = random.one_in(2);
  call.with_gradient = random.one_in(2);
  call.in_place = random.one_in(3);
  if (selection == Selection::topk_softmax) {
    call.steps.top_k =
        random.one_in(8)
            ? std::min(width, max_topk)
            : random.size_up_to(std::min(width, random.pick<std::int64_t>({32, max_topk})));
    call.renormalize = random.one_in(2);
    call.with_lse = random.one_in(2);
  }
  return call;
}

using SelectionSeeded = SelectionTest;

TEST_P(SelectionSeeded, AgreesWithTheReference) {
  constexpr std::array selections{Selection::sample, Selection::topk_softmax,
                                  Selection::truncated_softmax, Selection::sample,
                                  Selection::topk_softmax};
  const int count = (is_cpu() ? 300 : is_emulated() ? 12 : 144) * effort();
  const std::vector<cuda::Spread> all = spreads();
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    if (!takes(seed)) continue;
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const std::size_t way = seed % (all.size() + 2);
    forced = way < all.size() ? std::optional(all[way]) : std::nullopt;
    const bool is_short = random.one_in(3) || (forced && forced->members <= 32);
    check(random_case(random, selections[seed % selections.size()],
                      is_short        ? 600
                      : is_emulated() ? 4000
                                      : 30000,
                      is_short        ? 40
                      : is_emulated() ? 8
                                      : 12));
  }
}

INSTANTIATE_TEST_SUITE_P(Selection, SelectionSeeded, testing::ValuesIn(seeded_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace softlight::test
