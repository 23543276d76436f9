// The options that are fused into the pass: alone, together, and in any layout.
#include <algorithm>
#include <cmath>
#include <functional>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

using Option = std::function<void(DenseCall&)>;

Option array_option(Role role) {
  return [role](DenseCall& call) { call.extras[role] = {}; };
}

Option dropout_option(std::optional<Role> seed) {
  return [seed](DenseCall& call) {
    call.options.dropout = 0.3;
    if (seed) call.extras[*seed] = {};
  };
}

TEST_P(InSlices, EachOptionAlone) {
  const std::vector<Option> options{array_option(Role::second_bias),
                                    array_option(Role::mask),
                                    array_option(Role::lengths),
                                    array_option(Role::temperature),
                                    array_option(Role::sink),
                                    [](DenseCall& call) { call.options.sink = 4; },
                                    [](DenseCall& call) { call.options.softcap = 2.5; },
                                    [](DenseCall& call) { call.options.causal = true; },
                                    dropout_option(std::nullopt),
                                    dropout_option(Role::seed),
                                    dropout_option(Role::byte_mask),
                                    dropout_option(Role::bit_mask)};
  for (int index = 0; index < std::ssize(options); ++index) {
    if (!takes(index)) continue;
    std::vector<DenseCall> calls;
    for (const Form& form : usual_forms) {
      DenseCall call = usual_call(form);
      options[index](call);
      if (call.options.softcap && form.from_y) continue;
      if (call.options.dropout == 0 || form.may_be_greedy()) calls.push_back(arranged(call));
    }
    // Each form is a kernel, so the schedules of a GPU share them out.
    if (target().machine != Machine::cpu && effort() == 1) {
      calls = {calls.at((index + target().turn) % calls.size())};
    }
    for (const DenseCall& call : calls) check(call);
  }
}

TEST_P(OnEverySchedule, AllOptionsTogether) {
  int index = 0;
  for (const Form& form : {forms::softmax.and_lse(), forms::softmin_from_x.and_lse(),
                           forms::log_from_x, forms::softmax_from_y}) {
    if (!takes(index++, 2)) continue;
    DenseCall call = with_every_option(usual_call(form));
    check(arranged(call));
    call.in_place = true;
    check(arranged(call));
  }
}

TEST_P(InSlices, BiasMaskAndDropoutAloneOnLongRows) {
  int index = 0;
  bool ran = false;
  for (const Option& option :
       {array_option(Role::bias), array_option(Role::mask), dropout_option(std::nullopt)}) {
    for (const std::int64_t width : {1025, 70000}) {
      if (!takes(index++, 3)) continue;
      DenseCall call{.shape = {3, width}};
      option(call);
      ran = check_if_legal(arranged(call)) || ran;
    }
  }
  if (!ran) check(arranged({.shape = {3, 129}, .extras = {{Role::bias, {}}}}));
}

TEST_P(AsPlanned, BiasMaskAndDropoutTogetherOnLongRows) {
  for (const std::int64_t width : {1025, 70000}) {
    for (const Form& form : {forms::softmax, forms::softmax_from_x}) {
      check({.form = form,
             .shape = {2, width},
             .options = {.dropout = 0.1},
             .extras = {{Role::bias, {}}, {Role::mask, {}}}});
    }
  }
}

TEST_P(InSlices, BiasAndMaskInAnyLayout) {
  const Shape shape{usual_rows, usual_width() + 1};
  const std::vector<Layout> layouts{transposed(shape),  padded(shape, 3),  stepped(shape, 2),
                                    flipped(shape, 0),  flipped(shape, 1), expanded(shape, 0),
                                    expanded(shape, 1), {.offset = 3}};
  for (int index = 0; index < std::ssize(layouts); ++index) {
    if (!takes(index)) continue;
    DenseCall call =
        arranged({.form = index % 2 == 0 ? forms::softmax : forms::log_from_x, .shape = shape});
    call.extras = {{Role::bias, {.dtype = DType::bf16, .layout = layouts[index]}},
                   {Role::mask, {.layout = layouts[(index + 3) % layouts.size()]}}};
    check(call);
  }
}

TEST_P(OnEverySchedule, GreedyAndBadTemperaturesStayInTheirRows) {
  const Values temperatures{1, 0, 0.3, -0.0, -1, 2, nan, 0, inf, 0, 1e-3, -inf};
  int index = 0;
  for (const Form& form : {forms::softmax.and_lse(), forms::log_softmax, forms::softmax_from_x,
                           forms::softmax_from_y, forms::logsumexp_from_x}) {
    if (!takes(index++, 3)) continue;
    DenseCall call = usual_call(form);
    // Whole numbers tie, and the maxima of the rows lie under, at and over 0.
    call.x.values = Random(5).normal(count_of(call.shape), 2);
    for (std::int64_t place = 0; place < count_of(call.shape); ++place) {
      const auto top = static_cast<double>(place / usual_width() % 5 - 2);
      call.x.values[place] = top - std::abs(std::round(call.x.values[place]));
    }
    call.extras[Role::temperature].values = joined({temperatures, temperatures});
    call.extras[Role::sink] = {};
    if (form.is_backward() && !form.from_y) {
      call.extras[Role::grad_temperature] = call.extras[Role::grad_sink] = {};
    }
    check(with_sink_probability(call));
  }
}

TEST_P(AsPlanned, KnownValuesWithASink) {
  DenseCall call{.form = forms::softmax.and_lse(),
                 .shape = {3, 2},
                 .options = {.temperature = 0, .sink = 0.0},
                 .x = {.values = {1, 1, 0, -1, -1, -2}}};
  const Outcome greedy = check(call);
  EXPECT_EQ(greedy.out, (Values{0.5, 0.5, 0.5, 0, 0, 0}));
  EXPECT_EQ(greedy.lse[0], inf);
  EXPECT_EQ(greedy.lse[2], 0);

  // Neither the sign of softmin, the scale nor the temperature applies to a sink.
  call.form = forms::softmin.and_lse();
  call.options = {.scale = 4, .temperature = 2, .sink = 2.0};
  call.x.values = {-1, inf, -1, -1, inf, inf};
  const Outcome soft = check(call);
  EXPECT_FLOAT_EQ(soft.out[0], 0.5);
  EXPECT_FLOAT_EQ(soft.out[2], 1.0 / 3);
  EXPECT_EQ(soft.lse[2], 2);
}

TEST_P(AsPlanned, SoftcapTamesInfinitiesAndKeepsSmallScores) {
  for (const Form& form : {forms::log_softmax, forms::softmax_from_x}) {
    DenseCall call{.form = form, .shape = {4, 4}};
    call.x.values = {inf, -inf, 0, 1, 1e30, -1e30, 3e38, 40, 1e-3, -1e-6, 1e-30, 0, 1, nan, 2, 3};
    for (const double softcap : {1e-3, 1.0, 30.0}) {
      call.options = {.scale = 0.5, .softcap = softcap};
      check(call);
    }
  }
}

}  // namespace
}  // namespace softlight::test
