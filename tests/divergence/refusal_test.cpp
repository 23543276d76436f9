// What a divergence refuses, before it writes anything.
#include <gtest/gtest.h>

#include <functional>
#include <limits>

#include "softlight/divergence.hpp"

namespace softlight::test {
namespace {

class DivergenceRefusal : public testing::Test {
 protected:
  /// Spoils a good forward call of KL.
  void expect(const std::string& complaint, const std::function<void()>& spoil) {
    divergence = Divergence::kl;
    arrays = {View(student, {2, 3}), View(teacher, {2, 3}), View(out, {})};
    options = {};
    spoil();
    std::string message;
    try {
      run_divergence(divergence, arrays, options);
    } catch (const Error& error) {
      message = error.what();
    }
    EXPECT_NE(message.find(complaint), std::string::npos) << complaint << ": " << message;
    EXPECT_EQ(out[0], -1);
  }

  float student[6] = {};
  float teacher[6] = {};
  float out[2] = {-1, -1};
  float one = 1;
  double state[3] = {};
  Divergence divergence = Divergence::kl;
  DivergenceArrays arrays;
  DivergenceOptions options;
};

TEST_F(DivergenceRefusal, Options) {
  expect("takes no beta", [&] { options.beta = 0.2; });
  expect("takes no reverse", [&] { divergence = Divergence::js, options.reverse = true; });
  for (const double beta : {-0.1, 1.5, std::numeric_limits<double>::quiet_NaN()}) {
    expect("from 0 to 1", [&] { divergence = Divergence::js, options.beta = beta; });
  }
  expect("temperature is 0", [&] { options.scores.temperature = 0; });
  expect("softcap is -1", [&] { options.target = {1, -1}; });
  expect("takes no sink", [&] { options.scores.sink = 0; });
  expect("takes no causal", [&] { options.scores.causal = true; });
  expect("takes no batch_invariant", [&] { options.scores.batch_invariant = true; });
  expect("the classes need one", [&] { options.scores.dim = {0, 1}; });
}

TEST_F(DivergenceRefusal, Arrays) {
  expect("needs logits and target_logits", [&] { arrays.target_logits.reset(); });
  expect("target_logits has shape (3, 2)", [&] { arrays.target_logits->shape = {3, 2}; });
  expect("needs out, grad or both", [&] { arrays.out.reset(); });
  expect("a mean or a sum needs ()", [&] { arrays.out->shape = {2}; });
  expect("state has shape (3", [&] { arrays.state = View(state, {3}); });
  expect("row_mask has dtype f32", [&] { options.row_mask = View(&one, {}); });
  expect("with grad, and only then", [&] { arrays.dx = View(student, {2, 3}); });
  const auto add_gradient = [&] {
    arrays.grad = View(&one, {}), arrays.dx = View(student, {2, 3});
  };
  expect("takes no mean", add_gradient);
  expect("needs the state", [&] { add_gradient(), arrays.out.reset(); });
  expect("overlap",
         [&] { add_gradient(), options.reduction = Reduction::sum, arrays.dx->data = teacher; });
}

}  // namespace
}  // namespace softlight::test
