// What a selection refuses, before it writes anything.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "softlight/selection.hpp"

namespace softlight::test {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

class SelectionRefusal : public testing::Test {
 protected:
  /// Spoils a good call of `selection`.
  void expect(const std::string& complaint, const std::function<void()>& spoil) {
    make_good_call();
    EXPECT_EQ(complaint_of_call(), "");
    make_good_call();
    spoil();
    const std::string message = complaint_of_call();
    EXPECT_NE(message.find(complaint), std::string::npos) << complaint << ": " << message;
    EXPECT_EQ(std::ranges::count(out, -1) + std::ranges::count(indices, -1), 80 + 4) << complaint;
  }

  float logits[80] = {};
  float out[80] = {};
  std::int64_t indices[4] = {};
  std::int32_t words[4] = {};
  float numbers[4] = {1, 1, 1, 1};
  std::int64_t seeds[4] = {};
  double state[64] = {};
  Selection selection = Selection::sample;
  SelectionArrays arrays;
  SelectionOptions options;

 private:
  void make_good_call() {
    std::ranges::fill(out, -1);
    std::ranges::fill(indices, -1);
    arrays = {View(logits, {2, 40})};
    options = {};
    if (selection == Selection::sample) {
      arrays.indices = View(indices, {2});
      options.seed = Philox{};
    } else if (selection == Selection::truncated_softmax) {
      arrays.out = View(out, {2, 40});
    } else if (selection == Selection::topk_softmax) {
      arrays.out = View(out, {2, 2});
    } else {
      arrays.state = View(state, {selection_state_size({2, 40})});
      arrays.dx = View(out, {2, 40});
    }
    if (selection == Selection::topk_softmax || selection == Selection::topk_softmax_backward)
      arrays.indices = View(indices, {2, 2});
  }

  std::string complaint_of_call() const {
    try {
      run_selection(selection, arrays, options);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
};

TEST_F(SelectionRefusal, Scores) {
  for (const Selection each :
       {Selection::sample, Selection::truncated_softmax, Selection::topk_softmax,
        Selection::truncated_softmax_backward, Selection::topk_softmax_backward}) {
    selection = each;
    expect("needs logits", [&] { arrays.logits.reset(); });
    expect("takes no sink", [&] { options.scores.sink = 0; });
    expect("takes no causal", [&] { options.scores.causal = true; });
    expect("the classes need one", [&] { options.scores.dim = {0, 1}; });
    expect("temperature is -1", [&] { options.scores.temperature = -1; });
    expect("scale is nan", [&] { options.scores.scale = not_a_number; });
    expect("temperature has shape (3",
           [&] { options.scores.row_temperature = View(numbers, {3}); });
    expect("needs 2 words", [&] { options.scores.mask = View(words, {2, 1}); });
    expect("must broadcast to", [&] { options.scores.mask = View(words, {1, 2, 2}); });
    expect("mask has dtype i64", [&] { options.scores.mask = View(seeds, {2, 2}); });
  }
  EXPECT_THROW(run_selection(static_cast<Selection>(5), arrays, options), Error);
}

TEST_F(SelectionRefusal, Cut) {
  for (const Selection each : {Selection::sample, Selection::truncated_softmax}) {
    selection = each;
    expect("top_p is nan", [&] { options.cut.top_p = not_a_number; });
    expect("min_p is nan", [&] { options.cut.min_p = not_a_number; });
    const std::string both = "both as a number and as an array";
    expect(both, [&] { options.cut = {.top_k = 3, .row_top_k = View(words, {2})}; });
    expect(both, [&] { options.cut = {.top_p = 0.5, .row_top_p = View(numbers, {2})}; });
    expect(both, [&] { options.cut = {.min_p = 0.5, .row_min_p = View(numbers, {2})}; });
    expect("top_k has dtype f32", [&] { options.cut.row_top_k = View(numbers, {2}); });
    expect("top_p has dtype i32", [&] { options.cut.row_top_p = View(words, {2}); });
    expect("min_p has shape (3", [&] { options.cut.row_min_p = View(numbers, {3}); });
    expect("takes no renormalize", [&] { options.renormalize = true; });
    expect("takes no renormalize, lse", [&] { arrays.lse = View(numbers, {2}); });
  }
}

TEST_F(SelectionRefusal, Sample) {
  expect("needs indices", [&] { arrays.indices.reset(); });
  expect("indices has dtype f32", [&] { arrays.indices = View(out, {2}); });
  expect("indices has shape (4", [&] { arrays.indices->shape = {4}; });
  expect("cannot hold every class", [&] {
    arrays.logits = ConstView(logits, DType::f32, {2, std::int64_t{1} << 31}, {0, 0});
    arrays.indices = View(words, {2});
  });
  expect("seed is missing", [&] { options.seed = {}; });
  expect("seed has dtype i32", [&] { options.seed = ConstView(words, {2}); });
  expect("seed has shape (4", [&] { options.seed = ConstView(seeds, {4}); });
  expect("overlap", [&] { options.seed = ConstView(indices, {2}); });
  expect("takes no log", [&] { options.log = true; });
  expect("neither processed nor raw", [&] { options.log_prob = static_cast<LogProb>(2); });
}

TEST_F(SelectionRefusal, TruncatedSoftmax) {
  selection = Selection::truncated_softmax;
  expect("needs out", [&] { arrays.out.reset(); });
  expect("out has shape (40, 2)", [&] { arrays.out = View(out, {40, 2}); });
  expect("takes no indices", [&] { arrays.indices = View(indices, {2}); });
  expect("takes no seed", [&] { options.seed = Philox{}; });
  expect("takes no grad", [&] { arrays.grad = arrays.logits; });
  expect("state has shape (3", [&] { arrays.state = View(state, {3}); });
}

TEST_F(SelectionRefusal, TopkSoftmax) {
  selection = Selection::topk_softmax;
  const auto set_shapes = [&](const Dims& of_logits, const Dims& of_results) {
    arrays = {ConstView(logits, DType::f32, of_logits, {0, 0}), View(indices, of_results),
              View(out, of_results)};
  };
  expect("takes no cut", [&] { options.cut.top_k = 2; });
  expect("temperature is 0", [&] { options.scores.temperature = 0; });
  expect("k is 0", [&] { set_shapes({2, 40}, {2, 0}); });
  expect("from 1 to 1", [&] { set_shapes({2, 1}, {2, 2}); });
  expect("from 1 to 1024", [&] { set_shapes({0, 5000}, {0, 1025}); });
  expect("indices has shape (1, 2)", [&] { set_shapes({2, 40}, {1, 2}); });
  expect("out has shape (2, 3)", [&] { arrays.out = View(out, {2, 3}); });
  expect("overlap", [&] { arrays.out->data = logits; });
}

TEST_F(SelectionRefusal, Backward) {
  for (const Selection each :
       {Selection::truncated_softmax_backward, Selection::topk_softmax_backward}) {
    selection = each;
    expect("needs state and dx", [&] { arrays.state.reset(); });
    expect("needs state and dx", [&] { arrays.dx.reset(); });
    expect("takes no out", [&] { arrays.out = View(numbers, {2, 2}); });
    expect("state has dtype f32", [&] { arrays.state->dtype = DType::f32; });
    expect("grad has shape (4", [&] { arrays.grad = View(numbers, {4}); });
    expect("dx has shape (2, 2)", [&] { arrays.dx = View(out, {2, 2}); });
  }
}

}  // namespace
}  // namespace softlight::test
