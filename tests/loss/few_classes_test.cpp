// Losses over few classes, which the backward pass sums again, and the sums over their many rows.
#include <bit>

#include "families/loss/checks.hpp"
#include "loss/cases.hpp"
#include "loss/fixture.hpp"
#include "loss/loss_reference.hpp"
#include "softlight/prepare.hpp"
#include "support/required.hpp"

namespace softlight::test {
namespace {

constexpr std::int64_t least_recorded = LossRecord::least_recorded_classes;

class OtherWidths : public LossTest {
 protected:
  /// The usual rows are summed again if these are recorded, and the other way round.
  static Target across_the_threshold() {
    Target other = target();
    other.width = other.width < least_recorded ? least_recorded + 45 : least_recorded - 53;
    return other;
  }
};

TEST_P(OtherWidths, EveryFormulaAndOption) {
  int index = 0;
  for (const LossCase& call : usual_losses(across_the_threshold())) {
    // Not the share of the usual rows, so that a schedule meets other options.
    if (!takes(++index)) continue;
    check(call);
    check(with_hard_rows(call));
  }
}

// A sum over fewer recorded rows is left to the per-row step.
TEST_P(OtherWidths, AMeanOverSeveralGroupsOfRecordedRows) {
  const std::int64_t width = std::max(target().width, least_recorded + 45);
  check(laid_out({.scores = {.shape = {264, width}, .dtype = DType::bf16},
                  .options = {.reduction = Reduction::mean},
                  .spoils_ignored = true},
                 target()));
}

INSTANTIATE_TEST_SUITE_P(, OtherWidths, ::testing::ValuesIn(schedule_targets()), target_name);

class FewClasses : public LossTest {
 protected:
  /// Along the last axis and along channels, with rows for several blocks and a part of one more.
  static std::vector<Shape> shapes() {
    return {{4201, 2},   {701, 19},   {333, 32},    {3, 2, 1048}, {3, 19, 520},
            {2, 5, 333}, {150, 7, 3}, {1, 60, 134}, {1, 150, 70}, {1, 300, 66}};
  }

  static std::vector<LossCase> losses_of(const Shape& shape) {
    const DenseCall plain{.shape = shape, .options = {.dim = 1}};
    const DenseCall narrow{.shape = shape, .dtype = DType::bf16, .options = {.dim = 1}};
    DenseCall in_place = narrow;
    in_place.in_place = true;
    DenseCall masked = plain;
    masked.options.softcap = 6;
    masked.options.sink = 1;
    masked.spoils_excluded = true;
    masked.extras = {{Role::bias, {}}, {Role::grad_bias, {}}, {Role::mask, {}}};
    DenseCall as_pytorch = plain;
    as_pytorch.options.empty = Empty::nan;
    return {{.scores = in_place, .options = {.reduction = Reduction::mean}, .spoils_ignored = true},
            {.scores = as_pytorch,
             .options = {.ignore_index = 1, .reduction = Reduction::sum},
             .operands = {{Role::target, {.dtype = DType::i32}}, {Role::weight, {}}}},
            {.scores = narrow,
             .options = {.reduction = Reduction::mean, .label_smoothing = 0.1, .z_loss = 0.01},
             .operands = {{Role::weight, {}}, {Role::lse, {}}, {Role::grad_lse, {}}}},
            {.scores = plain,
             .targets = Targets::probabilities,
             .options = {.reduction = Reduction::mean}},
            {.scores = narrow,
             .loss = Loss::log_probs,
             .operands = {{Role::entropy, {}}, {Role::grad_entropy, {}}}},
            {.scores = masked, .options = {.reduction = Reduction::none}}};
  }

  /// Kernels are slow to compile, so each shape has one of the losses in the emulation, and two on
  /// a GPU.
  template <class Body>
  static void for_own_losses(const Body& body) {
    const int period = target().machine == Machine::cpu || effort() > 1 ? 1 : is_emulated() ? 6 : 3;
    int number = 0;
    for (const Shape& shape : shapes()) {
      int index = number++;
      if (index % target().turns != target().turn) continue;
      for (const LossCase& call : losses_of(shape)) {
        if (index++ % period == 0) body(call);
      }
    }
  }
};

TEST_P(FewClasses, EveryOptionWithTheSameBitsOnEveryRun) {
  for_own_losses([&](const LossCase& call) { EXPECT_TRUE(same_bits(check(call), check(call))); });
}

TEST_P(FewClasses, SpecialValuesAndBadClassesStayInTheirRows) {
  for_own_losses([&](LossCase call) {
    call.spoils_ignored = false;
    const HostArrays usual = make_arrays(call);
    Values& logits = call.scores.x.values = usual.at(Role::x).values();
    for (std::size_t index = 0; index < logits.size(); index += 97) {
      logits[index] = std::array{-inf, nan, -inf, inf, -3e38}[index % 5];
    }
    if (call.targets == Targets::classes && target().machine != Machine::cpu) {
      Values& classes = call.operands[Role::target].values = usual.at(Role::target).values();
      classes[3] = static_cast<double>(call.scores.shape[1]);
      classes.back() = -1;
    }
    check(call);
  });
}

// Such rows are read through the cache, several in turn.
TEST_P(FewClasses, RowsCutFromWiderOnes) {
  const bool has_lengths = target().turn == 1;
  DenseCall scores{.shape = {2500, 3}, .dtype = DType::bf16, .x = {.layout = {{4, 1}}}};
  if (has_lengths) scores.extras = {{Role::lengths, {}}};
  check({.scores = scores,
         .options = {.reduction = has_lengths ? Reduction::none : Reduction::mean}});
}

std::vector<Target> few_class_targets() {
  std::vector<Target> targets = sliced_targets(2, 2);
  targets.push_back(cpu_target());
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, FewClasses, ::testing::ValuesIn(few_class_targets()), target_name);

class ManyRows : public LossTest {};

// So many groups of rows take a GPU two more launches to add up.
TEST_P(ManyRows, TheMeanOfMillionsKeepsItsDigits) {
  constexpr std::int64_t rows = 1001;
  constexpr std::int64_t copies = 8191;
  const LossCase call{.scores = {.shape = {rows, 2}},
                      .options = {.reduction = Reduction::mean},
                      .operands = {{Role::weight, {}}},
                      .forward_only = true};
  HostArrays arrays = make_arrays(call);
  const double mean = static_cast<double>(expected_of(call, arrays).at(Role::out)[0].exact);
  Executor& executor = *executors()[0];
  const auto repeated = [&](Role role, const Dims& shape, const Dims& strides) {
    const View view = executor.place(arrays.at(role));
    return View(view.data, view.dtype, shape, strides);
  };
  executor.run(LossRequest{
      Loss::cross_entropy,
      {repeated(Role::x, {copies, rows, 2}, {0, 2, 1}),
       repeated(Role::target, {copies, rows}, {0, 1}), executor.place(arrays.at(Role::out))},
      {.weight = executor.place(arrays.at(Role::weight))}});
  EXPECT_NEAR(arrays.at(Role::out).values()[0], mean, 0x1p-21 * mean);
}

INSTANTIATE_TEST_SUITE_P(, ManyRows, ::testing::Values(cpu_target(), Target{"gpu", Machine::gpu}),
                         target_name);

TEST(WorkspaceOfALoss, IsEmptyForASmallBatch) {
  if (const std::string why = lacks_nvrtc(); !why.empty()) GTEST_SKIP() << why;
  const Context gpu = prepare("sm_90");
  const auto array = [](std::uintptr_t number, DType dtype, const Dims& shape) {
    return View(std::bit_cast<void*>(number << 32), dtype, shape);
  };
  LossArrays arrays{.logits = array(1, DType::f32, {256, 1000}),
                    .target = array(2, DType::i64, {256}),
                    .out = array(3, DType::f32, {})};
  arrays.state = array(4, DType::f64, {loss_state_size(Loss::cross_entropy, arrays)});
  EXPECT_EQ(loss_workspace_size(Loss::cross_entropy, arrays, {}, gpu), 0);
  arrays.grad = std::exchange(arrays.out, std::nullopt);
  arrays.dx = array(5, DType::f32, {256, 1000});
  EXPECT_EQ(loss_workspace_size(Loss::cross_entropy_backward, arrays, {}, gpu), 0);
}

TEST(StateOfFewClasses, NeedsRoomOnlyForTheFactorOfAMean) {
  for (const std::int64_t width : {least_recorded - 1, least_recorded}) {
    std::vector<float> logits(2 * width);
    const std::array<std::int64_t, 2> classes{0, 1};
    const View x{logits.data(), {2, width}};
    const ConstView target{classes.data(), {2}};
    double factor = 0;
    const View state{&factor, {1}};
    float loss = 0;
    if (width == least_recorded) {
      EXPECT_THROW(cross_entropy(x, target, {&loss, {}}, state), Error);
      continue;
    }
    cross_entropy(x, target, {&loss, {}}, state);
    const float one = 1;
    cross_entropy_backward({&one, {}}, x, target, state, x);
    EXPECT_FLOAT_EQ(logits[0], (1.0F / static_cast<float>(width) - 1) / 2);
  }
}

}  // namespace
}  // namespace softlight::test
