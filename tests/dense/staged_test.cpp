// The plans for layouts with no whole packs: each kind of run that the staged schedule copies, in
// each way that blocks can share rows; broad teams of columns; and rows of two axes.
#include <array>

#include "cuda/fitting.hpp"
#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

using cuda::Geometry;
using cuda::Staging;

constexpr auto staged = cuda::Schedule::staged;

struct Scene {
  const char* name;
  Staging runs;  // of x
  Shape shape;   // the rows lie along axis 1
  Layout x = {};
  Layout out = {};
  int across = 1;
};

const std::array<Scene, 9> scenes{{
    {"flat", Staging::flat, {70, 37}, {.offset = 3}, {.offset = 3}},
    {"cut rows", Staging::rows, {70, 37}, {{41, 1}, 1}},
    {"rows backwards", Staging::rows, {70, 37}, {{-39, 1}, 5}, {{45, 1}, 2}},
    {"slabs", Staging::slabs, {25, 37, 3}, {.offset = 1}, {.offset = 1}, 4},
    {"cut slabs", Staging::loose_slabs, {25, 37, 3}, {{152, 4, 1}, 1}, {}, 4},
    {"positions", Staging::positions, {2, 37, 75}, {.offset = 7}, {.offset = 7}, 32},
    {"cut positions", Staging::positions, {2, 37, 75}, {{3001, 77, 1}}, {}, 64},
    {"transposed x", Staging::positions, {75, 37}, {{1, 75}}, {}, 32},
    {"transposed out", Staging::rows, {75, 37}, {{38, 1}}, {{1, 75}, 1}, 32},
}};

/// A warp to a row, several rows in turn, several warps, and a cluster.
std::array<Geometry, 4> geometries(int across) {
  const int members = std::max(64 / across, 2);
  return {{{.schedule = staged, .members = 4, .threads = 64},
           {.schedule = staged, .members = 4, .threads = 32, .kept = 0, .repeats = 2},
           {.schedule = staged, .members = members, .across = across},
           {.schedule = staged, .members = members, .cluster = 2, .kept = 0, .across = across}}};
}

class Staged : public OnTarget {
 protected:
  /// `arrange` adds to a call of the scene's shape. Returns the plans that were tried.
  template <class Arrange>
  std::vector<cuda::Plan> check_scenes(int one_in, const Arrange& arrange) {
    std::vector<cuda::Plan> plans;
    int index = 0;
    for (const Scene& scene : scenes) {
      for (const Geometry& geometry : geometries(scene.across)) {
        if (!takes(index++, one_in) || geometry.cluster > accelerator().gpu().info().max_cluster)
          continue;
        SCOPED_TRACE(scene.name);
        bool is_first_step = true;
        CudaBackend backend(accelerator(), [&](const Problem& problem, const auto& device) {
          if (!std::exchange(is_first_step, false)) return std::optional<cuda::Plan>();
          plans.push_back(cuda::Fitting(problem, device).fit(geometry).value());
          return std::optional(plans.back());
        });
        check(arrange(DenseCall{.shape = scene.shape,
                                .dtype = DType::bf16,
                                .options = {.dim = 1},
                                .x = {.layout = scene.x},
                                .out = {.layout = scene.out}}),
              backend);
      }
    }
    return plans;
  }
};

TEST(StagedPlans, CopyEachSceneInItsOwnRuns) {
  for (const Scene& scene : scenes) {
    const DenseCall call{.shape = scene.shape,
                         .dtype = DType::bf16,
                         .options = {.dim = 1},
                         .x = {.layout = scene.x},
                         .out = {.layout = scene.out}};
    HostArrays arrays = make_arrays(call);
    const Problem problem = problem_of(make_arguments(call, arrays));
    const cuda::Plan plan = cuda::Fitting(problem, h100).fit(geometries(1)[0]).value();
    EXPECT_EQ(plan.staging[ops::source], scene.runs) << scene.name;
    EXPECT_TRUE(plan.is_staged(ops::out)) << scene.name;
  }
}

TEST_P(Staged, APlainCall) {
  check_scenes(3, [](const DenseCall& call) { return call; });
}

TEST_P(Staged, AGradientThatAccumulatesInAnotherType) {
  check_scenes(7, [](DenseCall call) {
    call.form = forms::log_from_x;
    call.options.accumulate = true;
    call.grad.dtype = DType::f32;
    call.out.dtype = DType::f64;
    return call;
  });
}

TEST_P(Staged, OptionsOnEachElement) {
  check_scenes(5, [](DenseCall call) {
    call.options.softcap = 6;
    call.options.dropout = 0.2;
    call.spoils_excluded = true;
    call.extras = {
        {Role::bias, {.layout = {.offset = 5}}}, {Role::mask, {}}, {Role::undropped, {}}};
    return call;
  });
}

TEST_P(Staged, RowsOfTheirOwnLengths) {
  check_scenes(5, [](DenseCall call) {
    call.options.dropout = 0.2;
    call.spoils_excluded = true;
    call.extras = {{Role::lengths, {}}, {Role::byte_mask, {}}};
    return call;
  });
}

TEST_P(Staged, TheGradientOfABiasThatTheFirstAxisShares) {
  const std::vector<cuda::Plan> plans = check_scenes(7, [](DenseCall call) {
    call.form = forms::softmax_from_x;
    call.options.dropout = 0.2;
    call.turns = 2;
    Shape shared = call.shape;
    shared[0] = 1;
    call.extras = {{Role::bias, {.shape = shared}}, {Role::grad_bias, {}}};
    return call;
  });
  EXPECT_FALSE(plans.empty());
}

// Taking rows in turn, this plan is launched once a turn, and x's start drifts from that of `out`.
TEST_P(Staged, TurnsThatStartAtDifferentOffsetsInAPack) {
  if (!takes(0, 1)) return;
  CudaBackend backend(accelerator(), [](const Problem& problem, const auto& device) {
    if (problem.turns.size == 1) return std::optional<cuda::Plan>();
    return cuda::Fitting(problem, device).fit({.schedule = staged, .repeats = 2});
  });
  check({.form = forms::softmax_from_y,
         .shape = {2, 601, 7},
         .dtype = DType::bf16,
         .x = {.layout = {{4214, 7, 1}}},
         .extras = {{Role::bias, {.shape = Shape{1, 601, 7}}}, {Role::grad_bias, {}}},
         .turns = 2},
        backend);
}

TEST_P(Staged, ColumnsWithSeveralWarpsAcross) {
  constexpr auto columns = cuda::Schedule::columns;
  const std::array<Geometry, 3> broad{
      {{.schedule = columns, .members = 4, .across = 64},
       {.schedule = columns, .members = 2, .cluster = 2, .across = 64},
       {.schedule = columns,
        .members = 2,
        .across = 128,
        .vector = 2,
        .tile_packs = 2,
        .split_blocks = 4}}};
  for (int index = 0; index < std::ssize(broad); ++index) {
    const Geometry& geometry = broad[index];
    if (!takes(index, 1) || geometry.cluster > accelerator().gpu().info().max_cluster) continue;
    CudaBackend backend(accelerator(), [&](const Problem& problem, const auto& device) {
      const std::optional<cuda::Plan> plan = cuda::Fitting(problem, device).fit(geometry);
      EXPECT_TRUE(plan.has_value());
      return plan;
    });
    check({.form = forms::log_softmax.and_lse(),
           .shape = {2, 37, 150},
           .options = {.dim = 1},
           .extras = {{Role::temperature, {}}, {Role::lengths, {}}}},
          backend);
  }
}

// Lines of 10 leave some members idle in each step, and 13 lines fill no whole number of steps.
TEST_P(Staged, RowsOfTwoAxesGoByWholeLines) {
  const DenseCall plain{.shape = {2, 13, 3, 10}, .dtype = DType::bf16, .options = {.dim = {1, 3}}};
  DenseCall summing = plain;
  summing.form = forms::softmax_from_x;
  summing.options.dropout = 0.2;
  summing.turns = 2;
  summing.extras = {{Role::bias, {.shape = Shape{1, 13, 3, 10}}}, {Role::grad_bias, {}}};
  const std::array<std::pair<DenseCall, Geometry>, 4> cases{
      {{plain, {.members = 32}},
       {plain, {.members = 16, .kept = 1, .vector = 2}},
       {plain, {.members = 64, .cluster = 2}},
       {summing, {.members = 32}}}};
  for (int index = 0; index < std::ssize(cases); ++index) {
    const Geometry& geometry = cases[index].second;
    if (!takes(index, 1) || geometry.cluster > accelerator().gpu().info().max_cluster) continue;
    CudaBackend backend(accelerator(), [&](const Problem& problem, const auto& device) {
      if (problem.row.size() == 1) return std::optional<cuda::Plan>();
      const std::optional<cuda::Plan> plan = cuda::Fitting(problem, device).fit(geometry);
      EXPECT_TRUE(plan.value().by_lines);
      return plan;
    });
    check(cases[index].first, backend);
  }
}

INSTANTIATE_TEST_SUITE_P(, Staged, ::testing::ValuesIn(in_slices(accelerated_targets(), 3)),
                         name_of_target);

}  // namespace
}  // namespace softlight::test
