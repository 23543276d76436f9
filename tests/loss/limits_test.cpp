// Losses over very long rows, very many rows and over 2^32 logits.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>

#include "loss/fixture.hpp"

namespace softlight::test {
namespace {

constexpr double eps = 0x1p-23;

HostArray filled(DType dtype, const Shape& shape, const Values& values) {
  HostArray array(dtype, shape);
  array.assign(values);
  return array;
}

/// The bound on a gradient's term near the maximum.
double bound_for(std::int64_t width) {
  return (32 + 2 * std::log(static_cast<double>(width))) * eps;
}

class LargeLosses : public LossTest {
 protected:
  /// On the CPU, the public API, whose instruction set SOFTLIGHT_ISA chooses.
  Executor& executor() { return target().machine == Machine::cpu ? *on_cpu_ : *executors().back(); }

  /// Of a plateau, or of a rising ramp: long f32 sums and many rescales fail on these.
  static Values long_row(std::int64_t width, bool rises) {
    Values row(width, -1);
    row[0] = 0;
    for (std::int64_t index = 0; rises && index < width; ++index) {
      row[index] = std::ldexp(static_cast<double>(index), -std::ilogb(width) + 3);
    }
    return row;
  }

 private:
  std::unique_ptr<Executor> on_cpu_ = cpu_executor(nullptr);
};

class LongRows : public LargeLosses {};

TEST_P(LongRows, APlateauAndARampOverAVocabulary) {
  // Some schedules cannot hold a vocabulary.
  const std::optional<Family> family = target().family;
  const std::int64_t width = family == Family::staged     ? 1001
                             : family == Family::columns  ? 2048
                             : family == Family::resident ? 16384
                                                          : 151936;
  DenseCall scores{.shape = {2, width}, .x = {.values = long_row(width, false)}};
  std::ranges::copy(long_row(width, true), std::back_inserter(scores.x.values));
  if (target().transposed) scores.x.layout = transposed(scores.shape);
  const Operand first{.values = {0, 0}};
  const Operand dx{.layout = scores.x.layout};
  for (const LossCase& call : {LossCase{.scores = scores,
                                        .options = {.label_smoothing = 0.1},
                                        .operands = {{Role::target, first}, {Role::dx, dx}}},
                               LossCase{.scores = scores,
                                        .loss = Loss::log_probs,
                                        .operands = {{Role::target, first},
                                                     {Role::dx, dx},
                                                     {Role::entropy, {}},
                                                     {Role::grad_entropy, {}}}}}) {
    const std::string route = check(call).route;
    EXPECT_FALSE(family && route.find("planned") != std::string::npos) << route;
  }
}

std::vector<Target> long_row_targets() {
  std::vector<Target> targets = costly_family_targets();
  targets.insert(targets.end(), {cpu_target(), Target{"gpu", Machine::gpu}});
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, LongRows, ::testing::ValuesIn(long_row_targets()), target_name);

TEST_P(LargeLosses, APlateauAndARampOfTwoToThe24) {
  constexpr std::int64_t width = 1 << 24;
  constexpr Exact n = width;
  for (const bool rises : {false, true}) {
    // The sum of the exponentials, and the means of the depth under y and over the classes.
    const Exact step = 8 / n;
    const Exact rest = (n - 1) * std::exp(-1.0L);
    const Exact total = rises ? std::expm1(-8.0L) / std::expm1(-step) : 1 + rest;
    const Exact expected_depth =
        rises ? step / std::expm1(step) - 8 / std::expm1(8.0L) : rest / total;
    const Exact mean_depth = rises ? (8 - step) / 2 : (n - 1) / n;
    const auto entropy = static_cast<double>(std::log(total) + expected_depth);
    const auto smooth = static_cast<double>(std::log(total) + mean_depth);

    HostArray logits = filled(DType::f32, {width}, long_row(width, rises));
    HostArray first = filled(DType::i32, {}, {0});
    HostArray out(DType::f32, {});
    executor().run(
        LossRequest{Loss::log_probs,
                    {.logits = executor().place(logits), .entropy = executor().place(out)},
                    {.entropy = true}});
    EXPECT_NEAR(out.values()[0], entropy, entropy * bound_for(width)) << rises;
    executor().run(
        LossRequest{Loss::cross_entropy,
                    {executor().place(logits), executor().place(first), executor().place(out)},
                    {.label_smoothing = 1}});
    EXPECT_NEAR(out.values()[0], smooth, smooth * bound_for(width)) << rises;
  }
}

TEST_P(LargeLosses, TheMeanOf300000RowsOfF16) {
  // The mean of 1,000 copies of 300 rows is that of one copy.
  const LossCase call{.scores = {.shape = {300, 1025}, .dtype = DType::f16},
                      .options = {.reduction = Reduction::mean},
                      .operands = {{Role::target, {.values = Values(300, 7)}}},
                      .forward_only = true};
  HostArrays arrays = make_arrays(call);
  const double mean = expected_of(call, arrays).at(Role::out)[0].exact;
  const auto copies = [&](Role role, const Dims& shape, const Dims& strides) {
    const View view = executor().place(arrays.at(role));
    return View(view.data, view.dtype, shape, strides);
  };
  executor().run(LossRequest{
      Loss::cross_entropy,
      {copies(Role::x, {1000, 300, 1025}, {0, 1025, 1}), copies(Role::target, {1000, 300}, {0, 1}),
       executor().place(arrays.at(Role::out))},
      {}});
  EXPECT_NEAR(arrays.at(Role::out).values()[0], mean, 16 * eps * mean);
}

INSTANTIATE_TEST_SUITE_P(, LargeLosses,
                         ::testing::Values(cpu_target(), Target{"gpu", Machine::gpu}), target_name);

/// The bf16 logits are 0, but for a 1 at each row's class. The emulation runs a few rows, which
/// keeps this test honest on machines with no GPU.
class HugeLosses : public LossTest {
 protected:
  void check_in_place(std::int64_t rows, std::int64_t width) {
    const std::int64_t bytes = rows * width * 2;
    try {
      memory_ = accelerator().allocate(bytes);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::memory) throw;
      GTEST_SKIP() << error.what();
    }
    put(0, 0);
    for (std::int64_t done = 2; done < bytes; done *= 2) {
      accelerator().copy(memory_.get() + done, memory_.get(), std::min(done, bytes - done));
    }
    const auto class_of = [&](std::int64_t row) { return width - 1 - row % 101; };
    Values classes(rows);
    for (std::int64_t row = 0; row < rows; ++row) {
      classes[row] = static_cast<double>(class_of(row));
      put(row * width + class_of(row), 1);
    }

    const View logits(memory_.get(), DType::bf16, {rows, width});
    HostArray target = filled(DType::i64, {rows}, classes);
    HostArray loss(DType::f32, {rows});
    HostArray grad = filled(DType::f32, {rows}, Values(rows, 1));
    const LossOptions options{.reduction = Reduction::none};
    HostArray state(DType::f64,
                    {loss_state_size(Loss::cross_entropy, {logits, target.view()}, options)});
    Executor& executor = *executors()[0];
    const auto run = [&](Loss call, LossArrays arrays) {
      arrays.logits = logits;
      arrays.target = executor.place(target);
      arrays.state = executor.place(state);
      executor.admit({memory_.get(), memory_.get() + bytes});
      return executor.run(LossRequest{call, arrays, options});
    };
    SCOPED_TRACE(run(Loss::cross_entropy, {.out = executor.place(loss)}));
    SCOPED_TRACE(run(Loss::cross_entropy_backward, {.grad = executor.place(grad), .dx = logits}));

    const double total = static_cast<double>(width - 1) + std::exp(1.0);
    const double exact = std::log(total) - 1;
    EXPECT_EQ(std::ranges::count_if(loss.values(),
                                    [&](double value) {
                                      return std::abs(value - exact) <= exact * bound_for(width);
                                    }),
              rows);
    for (const std::int64_t near : Shape{0, 1LL << 30, 1LL << 31, 1LL << 32, rows * width - 1}) {
      const std::int64_t place = near % (rows * width);
      const std::int64_t row = place / width;
      const std::int64_t own = row * width + class_of(row);
      const std::int64_t other = place == own ? place - 1 : place;
      EXPECT_NEAR(get(own), std::exp(1.0) / total - 1, 0x1p-8) << "at " << own;
      EXPECT_NEAR(get(other) * total, 1, 0x1p-8) << "at " << other;
    }
  }

 private:
  void put(std::int64_t place, double value) {
    std::array<std::byte, 2> bits{};
    store(DType::bf16, bits.data(), value);
    accelerator().copy(memory_.get() + 2 * place, bits.data(), bits.size());
  }
  double get(std::int64_t place) {
    std::array<std::byte, 2> bits{};
    accelerator().copy(bits.data(), memory_.get() + 2 * place, bits.size());
    return load(DType::bf16, bits.data());
  }

  Accelerator::Memory memory_;
};

TEST_P(HugeLosses, OverTwoToThe32LogitsInManyRows) {
  check_in_place(is_emulated() ? 3 : 28300, is_emulated() ? 1001 : 151937);
}

TEST_P(HugeLosses, OverTwoToThe32LogitsInOneRow) {
  check_in_place(1, is_emulated() ? 1001 : (1LL << 32) + 1001);
}

INSTANTIATE_TEST_SUITE_P(, HugeLosses, ::testing::ValuesIn(accelerated_targets()), target_name);

}  // namespace
}  // namespace softlight::test
