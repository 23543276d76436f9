// Pipelines against the reference, and against tiles for their bits.
#include <limits>

#include "core/dtype.hpp"
#include "cpu/fixture.hpp"
#include "cpu/pipeline.hpp"
#include "cpu/plan.hpp"
#include "support/cpu_backend.hpp"
#include "support/trial.hpp"

namespace softlight::test {
namespace {

namespace tuning = cpu::tuning;

bool has_pipeline(const DenseCall& call, const cpu::InstructionSet& set) {
  HostArrays arrays = make_arrays(call);
  const Problem problem = problem_of(make_arguments(call, arrays));
  const cpu::Kernels& kernels = problem.real == DType::f64 ? *set.f64 : *set.f32;
  const cpu::Plan plan = cpu::make_plan(problem, kernels.lanes);
  const cpu::Access access(problem, plan, kernels, false);
  const cpu::Job job{problem, plan, kernels, kernels.for_recipe(problem.recipe), access, false};
  return cpu::choose_pipeline(job) != nullptr;
}

class CpuPipelines : public OnInstructionSet {
 protected:
  /// An output with gaps between its elements needs tiles.
  static void check(DenseCall call) {
    CpuBackend backend(GetParam(), {.threads = 2});
    CpuBackend other_backend(with_other_cache(GetParam()), {.threads = 3});
    const bool is_built = size_of(call.dtype) > 2 || GetParam().f32->lanes > 4;
    ASSERT_EQ(has_pipeline(call, GetParam()), is_built) << text_of(call);
    const Trial trial(call);
    const Outcome piped = trial.run(backend);
    ASSERT_EQ(piped.fault, "");
    ASSERT_TRUE(same_bits(piped, trial.run(other_backend))) << text_of(call);
    call.in_place = false;
    call.out.layout = stepped(call.shape, 2);
    ASSERT_FALSE(has_pipeline(call, GetParam())) << text_of(call);
    const Outcome tiled = Trial(call).run(backend);
    ASSERT_EQ(tiled.fault, "");
    ASSERT_TRUE(same_bits(piped, tiled)) << text_of(call);
  }
};

constexpr std::array piped_forms{forms::softmax, forms::softmax_from_y,
                                 forms::log_from_y.and_lse()};

TEST_P(CpuPipelines, FillAndDrainAtAnyRowCount) {
  for (const std::int64_t width : {64, 273, 1021}) {
    const std::int64_t batch = std::max<std::int64_t>(tuning::batch_bytes / 4 / width, 1);
    for (const std::int64_t rows : {std::int64_t{1}, batch + 1, 2 * batch, 3 * batch + 1}) {
      for (const Form& form : piped_forms) {
        for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
          check({.form = form, .shape = {rows, width}, .dtype = dtype, .in_place = rows % 2 == 1});
        }
      }
    }
  }
}

TEST_P(CpuPipelines, TransposeShortRowsOfEveryWidth) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const std::int64_t lanes = (dtype == DType::f64 ? GetParam().f64 : GetParam().f32)->lanes;
    const std::int64_t least = dtype == DType::f64 ? 2 : 4;
    for (std::int64_t width = least; width < tuning::short_row_vectors * lanes; ++width) {
      for (const std::int64_t rows : {lanes, lanes + 1, 4 * lanes - 1}) {
        check({.shape = {rows, width}, .dtype = dtype, .in_place = (width + rows) % 2 == 1});
      }
    }
  }
}

/// Each thread's share is one panel or a few, and the last has too few rows for a strip.
TEST_P(CpuPipelines, LeaveTheLastFewShortRowsToTiles) {
  constexpr std::int64_t width = 7;
  constexpr std::int64_t run = tuning::most_panel_rows + 1;
  for (const std::int64_t runs : {19, 29, 31}) {
    DenseCall call{.shape = {runs, run, width}, .options = {.temperature = 0.7}};
    call.out.layout = {.strides = {(run + 1) * width, width, 1}};
    check(call);
  }
}

TEST_P(CpuPipelines, ScaleAndAddABias) {
  const Shape shape{2, 11, 261};
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    check({.shape = shape, .dtype = dtype, .options = {.scale = -0.3}});
    for (const double scale : {-0.3, 0.0, 2.0}) {
      check({.shape = {37, 7}, .dtype = dtype, .options = {.scale = scale}});
    }
    const DType real = dtype == DType::f64 ? dtype : DType::f32;
    for (const Operand& bias :
         {Operand{.dtype = DType::f16, .shape = Shape{2, 1, 261}}, Operand{.shape = Shape{2, 1, 1}},
          Operand{.dtype = real, .shape = Shape{11, 261}},
          Operand{.dtype = DType::f16, .shape = Shape{11, 261}}}) {
      check({.shape = shape,
             .dtype = dtype,
             .options = {.scale = 0.125, .temperature = 0.7},
             .extras = {{Role::bias, bias}}});
    }
  }
}

TEST_P(CpuPipelines, ConvertABiasAPartAtATime) {
  const Shape shape{5 * tuning::piped_bias_bytes / 4 / 197 / 2, 197};
  check({.shape = shape, .extras = {{Role::bias, {.dtype = DType::bf16}}}});
  check({.shape = shape, .extras = {{Role::bias, {.layout = transposed(shape)}}}});
}

/// Tiles would give these rows other bits.
TEST_P(CpuPipelines, TakeEnoughRowsOfSeveralTiles) {
  CpuBackend one(GetParam(), {.threads = 1});
  CpuBackend three(with_other_cache(GetParam()), {.threads = 3});
  for (const Form& form : piped_forms) {
    const DType dtype = form.with_lse ? DType::f64 : DType::f32;
    const std::int64_t widest = tuning::most_piped_row_bytes / size_of(dtype);
    DenseCall call{form, {tuning::least_piped_long_rows, widest - 3}, dtype};
    ASSERT_TRUE(has_pipeline(call, GetParam())) << text_of(call);
    const Trial trial(call);
    const Outcome alone = trial.run(one);
    EXPECT_EQ(alone.fault, "");
    EXPECT_TRUE(same_bits(alone, trial.run(three))) << text_of(call);
    --call.shape[0];
    EXPECT_FALSE(has_pipeline(call, GetParam())) << text_of(call);
  }
}

/// Plain tiles convert 16-bit rows as they go, unless the output has gaps.
TEST_P(CpuPipelines, HaveTilesThatConvertWhereTheyDoNotReach) {
  CpuBackend backend(GetParam(), {.threads = 2});
  for (const Form& form :
       {forms::softmax, forms::log_softmax, forms::softmax_from_y, forms::log_from_y}) {
    for (const Shape& shape : {Shape{7, 101}, Shape{3, 9001}}) {
      DenseCall call{.form = form, .shape = shape, .dtype = DType::bf16, .in_place = true};
      const Outcome direct = Trial(call).run(backend);
      EXPECT_EQ(direct.fault, "");
      call.in_place = false;
      call.out.layout = stepped(shape, 2);
      EXPECT_TRUE(same_bits(direct, Trial(call).run(backend))) << text_of(call);
    }
  }
}

TEST_P(CpuPipelines, KeepBadRowsApart) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::int64_t rows = 19;
  const auto check_width = [&](const Form& form, std::int64_t width) {
    Values values(rows * width, 0.5);
    values[2 * width - 1] = std::numeric_limits<double>::quiet_NaN();
    values[3 * width] = infinity;
    std::fill_n(values.begin() + 5 * width, width + 7, -infinity);
    for (const Empty empty : {Empty::zero, Empty::nan}) {
      check({form, {rows, width}, DType::f32, {.empty = empty}, {.values = values}});
    }
  };
  for (const Form& form : piped_forms) check_width(form, 515);
  check_width(forms::softmax, 10);
}

/// Outputs that are aligned to a vector, and to a piece alone. Rows end in part of a burst.
TEST(CpuPipelineStreams, TakeAnyAlignedOutput) {
  constexpr std::int64_t width = 216;
  const Shape shape{tuning::least_streamed_bytes / 8 / width + 1, width};
  for (const auto& [form, offset] : {std::pair(forms::softmax, 2), {forms::softmax_from_y, 0}}) {
    const Trial trial(
        {.form = form, .shape = shape, .dtype = DType::f64, .out = {.layout = {.offset = offset}}});
    for (const cpu::InstructionSet& set : cpu::supported_instruction_sets()) {
      CpuBackend backend(set, {.threads = 2});
      EXPECT_EQ(trial.run(backend).fault, "");
    }
  }
}

SOFTLIGHT_ON_EVERY_INSTRUCTION_SET(CpuPipelines);

}  // namespace
}  // namespace softlight::test
