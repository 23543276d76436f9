// Tests the test support: the reference has the right values, and a trial catches each kind of
// fault.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

#include "support/trial.hpp"

namespace softlight::test {
namespace {

std::vector<Allowed> allowed_by(const DenseCall& call) {
  return expected_of(call, make_arrays(call)).at(Role::out);
}

TEST(Numbers, EverySixteenBitPatternSurvivesLoadAndStore) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (unsigned pattern = 0; pattern <= 0xffff; ++pattern) {
      auto bits = static_cast<std::uint16_t>(pattern);
      auto* address = reinterpret_cast<std::byte*>(&bits);
      const double value = load(dtype, address);
      store(dtype, address, value);
      ASSERT_TRUE(bits == pattern || std::isnan(value)) << pattern;
      ASSERT_TRUE(same_bits(load(dtype, address), value)) << pattern;
    }
  }
}

TEST(Numbers, MatchTheirDefinitions) {
  const std::uint16_t bits = 0x3e01;
  EXPECT_EQ(load(DType::f16, reinterpret_cast<const std::byte*>(&bits)), 1.5 + 0x1p-10);
  EXPECT_EQ(load(DType::bf16, reinterpret_cast<const std::byte*>(&bits)), 0.125 + 0x1p-10);
  EXPECT_EQ(round_to(DType::bf16, 1 + 0x1p-8), 1);
  EXPECT_EQ(round_to(DType::bf16, 1 + 0x1p-8L + 0x1p-60L), 1 + 0x1p-7);
  EXPECT_EQ(round_to(DType::bf16, 1 + 0x3p-8), 1 + 0x1p-6);
  EXPECT_EQ(round_to(DType::f16, 0x1p-25), 0);
  EXPECT_EQ(round_to(DType::f16, 65519.9), 65504);
  EXPECT_EQ(round_to(DType::f16, -65520), -inf);
}

TEST(Reference, AllowsTheStatedBoundAndNoMore) {
  const Allowed low = allowed_by({.shape = {2}, .x = {.values = {0, -10}}})[1];
  const double bound = (16 + 2 * std::numbers::ln2 + 2 * 10) * 0x1p-23;
  EXPECT_DOUBLE_EQ(low.exact, 1 / (1 + std::exp(10.0)));
  EXPECT_NEAR(low.high / low.exact - 1, bound, 1e-15);
  EXPECT_NEAR(1 - low.low / low.exact, bound, 1e-15);

  const Allowed top =
      allowed_by({.form = forms::log_softmax, .shape = {2}, .x = {.values = {0, -10}}})[0];
  EXPECT_DOUBLE_EQ(top.exact, -std::log1p(std::exp(-10.0)));
  EXPECT_NEAR(top.low / top.exact - 1, bound, 1e-15);

  const Allowed third =
      allowed_by({.shape = {3}, .dtype = DType::bf16, .x = {.values = {1, 1, 1}}})[0];
  EXPECT_EQ(third.low, 0x1.56p-2);
  EXPECT_EQ(third.high, 0x1.56p-2);
}

TEST(Reference, GradientsMatchFiniteDifferences) {
  const Values x{0.3, -1.2, 2.0};
  const Values grad{0.7, -0.4, 1.1};
  const double grad_lse = 0.6;
  for (const Form& form : forms::all) {
    if (!form.is_backward() || !form.takes_lse()) continue;
    const DenseCall backward{.form = form.and_lse(),
                             .shape = {3},
                             .dtype = DType::f64,
                             .options = {.scale = -0.8, .temperature = 1.7},
                             .x = {.values = x},
                             .grad = {.values = grad},
                             .lse = {.values = {grad_lse}}};
    const auto loss = [&](std::size_t index, double step) {
      DenseCall forward = backward;
      forward.form = Form{"forward", form.forward()}.and_lse();
      forward.x.values[index] += step;
      const Expected results = expected_of(forward, make_arrays(forward));
      double sum = grad_lse * results.at(Role::lse)[0].exact;
      for (std::size_t j = 0; j < x.size(); ++j) sum += grad[j] * results.at(Role::out)[j].exact;
      return sum;
    };
    for (std::size_t index = 0; index < x.size(); ++index) {
      const Allowed dx = allowed_by(backward)[index];
      EXPECT_NEAR(dx.exact, (loss(index, 1e-5) - loss(index, -1e-5)) / 2e-5, 1e-9) << form.name;
      EXPECT_LT(dx.high - dx.low, 1e-13) << form.name;
    }
  }
}

TEST(Reference, GradientsOfEveryArgumentMatchFiniteDifferences) {
  for (const Form& form : {forms::softmax_from_x, forms::softmin_from_x, forms::log_from_x}) {
    DenseCall forward{
        .form = Form{"forward", form.forward()}.and_lse(),
        .shape = {2, 3},
        .dtype = DType::f64,
        .options = {.scale = -0.8, .softcap = 1.5, .dropout = form.may_be_greedy() ? 0.2 : 0},
        .x = {.values = {0.3, -1.2, 2.0, 0.1, 0.9, -0.5}},
        .extras = {{Role::bias, {.values = {0.4, -0.3, 0.2}, .shape = Shape{3}}},
                   {Role::second_bias, {.values = {0.6, -0.9}, .shape = Shape{2, 1}}},
                   {Role::temperature, {.values = {0.7, 1.6}}},
                   {Role::sink, {.values = {0.5}, .shape = Shape{}}},
                   {Role::mask, {.values = {1, 1, 1, 1, 0, 1}}},
                   {Role::byte_mask, {.values = {1, 0, 1, 1, 1, 1}}}}};
    DenseCall backward = forward;
    backward.form = form.and_lse();
    backward.grad.values = {0.7, -0.4, 1.1, 0.2, 9, -0.8};
    backward.lse.values = {0.6, -0.3};
    for (const Role role :
         {Role::grad_bias, Role::second_grad_bias, Role::grad_sink, Role::grad_temperature}) {
      backward.extras[role] = {};
    }
    for (const auto& [role, gradient] : expected_of(backward, make_arrays(backward))) {
      const std::optional<Role> argument = argument_of(role);
      const auto loss = [&](std::size_t index, double step) {
        DenseCall moved = forward;
        (argument ? moved.extras[*argument] : moved.x).values[index] += step;
        const Expected results = expected_of(moved, make_arrays(moved));
        double sum = 0;
        for (const int row : {0, 1})
          sum += backward.lse.values[row] * results.at(Role::lse)[row].exact;
        for (const int j : {0, 1, 2, 3, 5})
          sum += backward.grad.values[j] * results.at(Role::out)[j].exact;
        return sum;
      };
      for (std::size_t index = 0; index < gradient.size(); ++index) {
        const Allowed& slope = gradient[index];
        EXPECT_NEAR(slope.exact, (loss(index, 1e-5) - loss(index, -1e-5)) / 2e-5, 1e-8)
            << form.name << ", " << name_of(role);
        EXPECT_LT(slope.high - slope.low, 1e-12) << form.name << ", " << name_of(role);
      }
    }
  }
}

TEST(Reference, WidensTheBoundByTheRoundingOfTheScores) {
  const Allowed y = allowed_by({.shape = {2},
                                .options = {.scale = 2, .temperature = 4},
                                .x = {.values = {3, -1}},
                                .extras = {{Role::bias, {.values = {-10, -2}}}}})[0];
  const double own = 4 * (6 + 10) / 4.0;
  const double other = 4 * (2 + 2) / 4.0;
  EXPECT_EQ(y.exact, 0.5);
  EXPECT_NEAR(y.high / 0.5 - 1, (16 + 2 * std::numbers::ln2 + own + (own + other) / 2) * 0x1p-23,
              1e-15);
}

/// Writes the softmax of [0, 0] into every other element, then lets `tamper` change x and out.
class Tampering : public Backend {
 public:
  using Tamper = std::function<void(float* x, float* out)>;
  explicit Tampering(Tamper tamper) : tamper_(std::move(tamper)) {}

  std::optional<std::string> run(const DenseCall& /*call*/, HostArrays& arrays) override {
    arrays.at(Role::out).assign({0.5, 0.5});
    tamper_(static_cast<float*>(arrays.at(Role::x).view().data),
            static_cast<float*>(arrays.at(Role::out).view().data));
    return "a fake";
  }

 private:
  Tamper tamper_;
};

TEST(Trial, CatchesEachKindOfFault) {
  const Trial trial({.shape = {2}, .x = {.values = {0, 0}}, .out = {.layout = {{2}}}});
  const auto first_line = [&](const Tampering::Tamper& tamper) {
    Tampering backend(tamper);
    const std::string fault = trial.run(backend).fault;
    return fault.substr(0, fault.find_first_of(";\n"));
  };
  EXPECT_EQ(first_line([](float*, float* out) { out[2] += 0x1p-20F; }), "");
  EXPECT_EQ(first_line([](float*, float* out) { out[2] += 0x1p-19F; }),
            "out{1} is 0.50000190734863281");
  EXPECT_EQ(first_line([](float*, float* out) { out[0] = std::nanf(""); }), "out{0} is nan");
  EXPECT_EQ(first_line([](float*, float* out) { out[0] = out[1]; }),
            "1 elements of out hold poison");
  EXPECT_EQ(first_line([](float* x, float*) { x[1] = 1; }), "x was changed");
  for (const int stray : {-1, 1, 3}) {
    EXPECT_EQ(first_line([&](float*, float* out) { out[stray] = 0; }),
              "bytes beside out were written");
  }
}

}  // namespace
}  // namespace softlight::test
