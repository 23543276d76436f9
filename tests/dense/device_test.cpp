// The plans for lesser devices are right, and keep within those devices' limits.
#include <algorithm>

#include "cuda/candidates.hpp"
#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

class LesserDevice : public OnTarget {
 protected:
  const cuda::DeviceInfo& own() { return accelerator().gpu().info(); }

  void check_shapes_on(cuda::DeviceInfo device) {
    device.shared_per_block = std::min(device.shared_per_block, own().shared_per_block);
    device.max_cluster = std::min(device.max_cluster, own().max_cluster);
    CudaBackend backend(accelerator(), {}, device);
    const Options down_columns{.dim = 0};
    int index = 0;
    for (const DenseCall& call : std::initializer_list<DenseCall>{
             {.shape = {4, 32768}},
             {.shape = {4, 50257}, .dtype = DType::bf16},
             {.form = forms::softmax_from_y, .shape = {2, 131072}, .dtype = DType::f16},
             {.form = forms::log_from_x, .shape = {4, 16384}, .dtype = DType::f64},
             {.form = forms::log_softmax, .shape = {1, 151936}},
             {.shape = {300, 197}, .dtype = DType::f16},
             {.shape = {4096, 32}, .options = down_columns},
             {.form = forms::softmax_from_y, .shape = {600, 200}, .options = down_columns},
             {.shape = {2, 40000}, .options = {.batch_invariant = true}}}) {
      if (takes(index++ + device.arch, 3)) check(call, backend);
    }
  }
};

TEST_P(LesserDevice, NoClustersAndLittleSharedMemory) {
  check_shapes_on({.arch = 75,
                   .multiprocessors = 2,
                   .threads_per_multiprocessor = 1024,
                   .shared_per_block = 64 << 10,
                   .max_grid = own().max_grid});
}

TEST_P(LesserDevice, NoClustersAndManyMultiprocessors) {
  check_shapes_on({.arch = 89,
                   .multiprocessors = 128,
                   .threads_per_multiprocessor = 1536,
                   .shared_per_block = 99 << 10,
                   .max_grid = own().max_grid});
}

TEST_P(LesserDevice, SmallClustersAndFewMultiprocessors) {
  check_shapes_on({.arch = 121,
                   .multiprocessors = 16,
                   .threads_per_multiprocessor = 1536,
                   .shared_per_block = 99 << 10,
                   .max_cluster = 8,
                   .max_grid = own().max_grid});
}

INSTANTIATE_TEST_SUITE_P(, LesserDevice, ::testing::ValuesIn(accelerated_targets()),
                         name_of_target);

class TinyGrid : public OnEverySchedule {};

TEST_P(TinyGrid, TakesSeveralLaunches) {
  cuda::DeviceInfo device = accelerator().gpu().info();
  device.max_grid = device.max_cluster + 1;
  CudaBackend backend(accelerator(), chooser_of(target().family.value()), device);
  for (const Form& form : {forms::softmax, forms::logsumexp}) {
    // A block may take many rows, so their number comes from the plan.
    HostArrays arrays = make_arrays(usual_call(form));
    const Problem problem = problem_of(make_arguments(usual_call(form), arrays));
    const cuda::Plan plan = chooser_of(target().family.value())(problem, device).value();
    const std::int64_t rows = (device.max_grid * plan.block_rows() / 8 + 1) * 8;
    check(arranged({.form = form, .shape = {rows, usual_width()}}), backend);
  }
}

// Such a row has no whole pack, so each block of its team is tempted to take the loose elements.
class RowsShorterThanAPack : public OnEverySchedule {};

TEST_P(RowsShorterThanAPack, AreCountedOnce) {
  bool met_ragged = false;
  CudaBackend backend(accelerator(), [&](const Problem& problem, const cuda::DeviceInfo& device) {
    std::optional<cuda::Plan> chosen;
    for (const cuda::Plan& plan : cuda::legal_plans(problem, device)) {
      if (family_of(plan) != target().family) continue;
      if (!chosen || (plan.ragged && !chosen->ragged)) chosen = plan;
    }
    met_ragged = met_ragged || (chosen && chosen->ragged);
    return chosen;
  });
  int ran = 0;
  for (const std::int64_t width : {1, 2, 3}) {
    const Operand odd{.layout = {.offset = 1}};
    const Trial trial(
        arranged({.form = forms::softmax.and_lse(), .shape = {8, width}, .x = odd, .out = odd}));
    const Outcome outcome = trial.run(backend);
    if (!outcome.ran) continue;
    EXPECT_EQ(outcome.fault, "");
    ++ran;
  }
  EXPECT_GT(ran, 0);
  EXPECT_TRUE(met_ragged || target().family != Family::cluster);
}

INSTANTIATE_TEST_SUITE_P(, RowsShorterThanAPack, ::testing::ValuesIn(family_targets()),
                         name_of_target);
INSTANTIATE_TEST_SUITE_P(, TinyGrid, ::testing::ValuesIn(family_targets()), name_of_target);

}  // namespace
}  // namespace softlight::test
