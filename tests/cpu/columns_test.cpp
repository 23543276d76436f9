// The sweep down columns against the reference, and against tiles for its bits.
#include "cpu/columns.hpp"

#include <limits>

#include "core/dtype.hpp"
#include "cpu/fixture.hpp"
#include "cpu/plan.hpp"
#include "support/cpu_backend.hpp"
#include "support/trial.hpp"

namespace softlight::test {
namespace {

namespace tuning = cpu::tuning;

constexpr std::array swept_forms{forms::softmax, forms::log_softmax, forms::softmax_from_y,
                                 forms::log_from_y};

class CpuColumns : public OnInstructionSet {
 protected:
  static std::int64_t lanes_of(DType dtype) {
    return (dtype == DType::f64 ? GetParam().f64 : GetParam().f32)->lanes;
  }

  static bool is_swept(const DenseCall& call) {
    HostArrays arrays = make_arrays(call);
    const Problem problem = problem_of(make_arguments(call, arrays));
    const cpu::Kernels& kernels = problem.real == DType::f64 ? *GetParam().f64 : *GetParam().f32;
    return cpu::Columns::of(problem, kernels).has_value();
  }

  static Outcome check(const DenseCall& call) {
    const bool is_built = size_of(call.dtype) > 2 || GetParam().f32->lanes > 4;
    EXPECT_EQ(is_swept(call), is_built) << text_of(call);
    const Trial trial(call);
    CpuBackend one(GetParam(), {.threads = 1});
    const Outcome alone = trial.run(one);
    EXPECT_EQ(alone.fault, "");
    if (count_of(call.shape) >= 2 * tuning::least_thread_elements) {
      CpuBackend several(with_other_cache(GetParam()), {.threads = 5});
      const Outcome shared = trial.run(several);
      EXPECT_EQ(shared.fault, "");
      EXPECT_TRUE(same_bits(alone, shared)) << text_of(call);
    }
    return alone;
  }

  /// The forms and types take turns.
  static void check_shapes(const std::vector<Shape>& shapes, const Axes& dim) {
    constexpr std::array dtypes{DType::f32, DType::f64, DType::bf16};
    std::size_t turn = 0;
    for (const Shape& shape : shapes) {
      for (const Form& form : swept_forms) {
        ++turn;
        check({.form = form,
               .shape = shape,
               .dtype = dtypes[turn % dtypes.size()],
               .options = {.dim = dim},
               .in_place = turn % 5 < 2});
      }
    }
  }
};

/// An output with gaps between its elements needs tiles.
TEST_P(CpuColumns, GiveShortRowsTheBitsOfTiles) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const std::int64_t lanes = lanes_of(dtype);
    for (const std::int64_t lines : {std::int64_t{2}, tuning::few_lines, tuning::few_lines + 1}) {
      for (const std::int64_t columns : {lanes, 3 * lanes - 1, tuning::shared_columns + 1}) {
        for (const Form& form : swept_forms) {
          DenseCall call{.form = form,
                         .shape = {2, lines, columns},
                         .dtype = dtype,
                         .options = {.dim = 1, .temperature = 0.7},
                         .in_place = lines % 2 == columns % 2};
          if (!form.is_backward()) call.options.scale = -0.3;
          const Outcome swept = check(call);
          call.in_place = false;
          call.out.layout = stepped(call.shape, 2);
          ASSERT_FALSE(is_swept(call));
          CpuBackend backend(GetParam(), {.threads = 1});
          ASSERT_TRUE(same_bits(swept, Trial(call).run(backend))) << text_of(call);
        }
      }
    }
  }
}

TEST_P(CpuColumns, TakeRunsAndPieces) {
  constexpr std::int64_t run = tuning::sweep_run_bytes / 4;
  check_shapes({{17, run + 15}, {17, run + 16}, {3, 12 * run + 1}, {31, 2 * run + 33}}, 0);
  check_shapes({{700, 3, 17}, {37, 19, 65}}, 1);
}

TEST_P(CpuColumns, StopAtTheEndOfTheAxisOfTheirBlocks) {
  for (const std::int64_t lines : {3, 18}) {
    const Shape shape{7, 101, lines, 17};
    check({.shape = shape,
           .options = {.dim = 2},
           .out = {.layout = {.strides = {103 * lines * 19, lines * 19, 19, 1}}}});
  }
}

TEST_P(CpuColumns, SumGroupsOfGroups) {
  check_shapes({{tuning::ample_strips, 256, 17}, {tuning::ample_strips, 257, 16}}, 1);
}

TEST_P(CpuColumns, CutFewOrLongColumnsIntoBands) {
  constexpr std::int64_t least = 2 * tuning::least_band_lines;
  check_shapes({{1, least - 1, 17}, {1, least, 17}, {3, 227, 81}, {1, 199, 1100}, {2, 1601, 19}},
               1);
  check({.shape = {tuning::ample_strips, cpu::most_swept_lines + 1, 16}, .options = {.dim = 1}});
}

TEST_P(CpuColumns, WorkWeightsOutAgainWhereTheyFindNoRoom) {
  constexpr std::int64_t columns = tuning::ample_strips * tuning::shared_columns;
  constexpr std::int64_t lines = tuning::most_kept_bytes / tuning::sweep_run_bytes;
  // Unlike one thread, twelve have room.
  const Trial trial({.shape = {lines, columns}, .options = {.dim = 0}, .in_place = true});
  CpuBackend one(GetParam(), {.threads = 1});
  CpuBackend twelve(GetParam(), {.threads = 12});
  const Outcome again = trial.run(one);
  EXPECT_EQ(again.fault, "");
  EXPECT_TRUE(same_bits(again, trial.run(twelve)));
}

TEST_P(CpuColumns, FoldRowsThatSpanSeveralColumns) {
  constexpr std::int64_t lines = tuning::least_folded_lines;
  check_shapes({{2, lines, 9, 2},
                {3, 20, 7, 7},
                {2, 70, 5, 63},
                {1, 300, 23, 5},
                {1, lines, 19, tuning::most_folded_columns}},
               {1, 3});
}

TEST_P(CpuColumns, KeepBadRowsApart) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::int64_t columns = 19;
  for (const std::int64_t lines :
       {std::int64_t{3}, std::int64_t{21}, 5 * tuning::least_band_lines}) {
    Values values(lines * columns, 0.5);
    values[(lines - 1) * columns + 1] = std::numeric_limits<double>::quiet_NaN();
    values[3] = infinity;
    values[columns + 5] = 300;
    for (std::int64_t line = 0; line < lines; ++line) {
      values[line * columns + 7] = -infinity;
      if (line > 0) values[line * columns + 9] = -infinity;
      if (line < lines - 1) values[line * columns + columns - 1] = -infinity;
    }
    for (const Form& form : swept_forms) {
      for (const Empty empty : {Empty::zero, Empty::nan}) {
        check({form, {lines, columns}, DType::f32, {.dim = 0, .empty = empty}, {.values = values}});
      }
    }
  }
}

SOFTLIGHT_ON_EVERY_INSTRUCTION_SET(CpuColumns);

}  // namespace
}  // namespace softlight::test
