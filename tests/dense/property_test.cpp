// Seeded calls with random shapes, layouts, types, options and plans. A failure prints its seed;
// SOFTLIGHT_TEST_EFFORT multiplies the number of seeds.
#include "cuda/candidates.hpp"
#include "dense/fixture.hpp"
#include "support/cpu_backend.hpp"
#include "support/random_call.hpp"

namespace softlight::test {
namespace {

/// A family first and then one of its plans, since some families have far more plans than others.
PlanChooser random_chooser(std::uint64_t seed, std::int64_t most_threads) {
  return [=](const Problem& problem, const cuda::DeviceInfo& device) -> std::optional<cuda::Plan> {
    std::map<Family, std::vector<cuda::Plan>> families;
    for (const cuda::Plan& plan : cuda::legal_plans(problem, device)) {
      const std::int64_t groups = (problem.rows - 1) / plan.block_rows() + 1;
      if (groups * plan.threads * plan.cluster * plan.parts > most_threads) continue;
      families[family_of(plan)].push_back(plan);
    }
    if (families.empty()) return std::nullopt;
    Random random(~seed);
    return random.pick(
        std::next(families.begin(), random.between(0, std::ssize(families) - 1))->second);
  };
}

class RandomCalls : public OnTarget {
 protected:
  void run_seeds(DenseCall (*make_call)(std::uint64_t, std::int64_t), int emulated_seeds,
                 int gpu_seeds) {
    const bool emulated = target().machine == Machine::emulation;
    const int seeds = (emulated ? emulated_seeds : gpu_seeds) * effort();
    for (int index = target().turn; index < seeds; index += target().turns) {
      const std::uint64_t seed = emulated ? index : 1000000 + index;
      const DenseCall call = make_call(seed, emulated ? 1 << 13 : 1 << 18);
      if (Random(seed + 1).one_in(4)) {
        check(call);
      } else {
        CudaBackend forced(accelerator(), random_chooser(seed, emulated ? 1 << 15 : 1 << 26));
        check(call, forced);
      }
    }
  }
};

TEST_P(RandomCalls, OnForcedAndPlannedSchedules) { run_seeds(random_call, 12, 128); }

TEST_P(RandomCalls, WithOptions) { run_seeds(random_call_with_options, 20, 128); }

INSTANTIATE_TEST_SUITE_P(, RandomCalls, ::testing::ValuesIn(sliced_targets(2, 16)), name_of_target);

class RandomCpuCalls : public OnTarget {};

TEST_P(RandomCpuCalls, Small) {
  for (int seed = 0; seed < 3000 * effort() && !HasFailure(); ++seed)
    check(random_call(seed, 1 << 11));
}

TEST_P(RandomCpuCalls, Large) {
  for (int seed = 0; seed < 100 * effort() && !HasFailure(); ++seed)
    check(random_call(seed, 1 << 18));
}

TEST_P(RandomCpuCalls, SmallWithOptions) {
  for (int seed = 0; seed < 6000 * effort() && !HasFailure(); ++seed)
    check(random_call_with_options(seed, 1 << 11));
}

TEST_P(RandomCpuCalls, LargeWithOptions) {
  ApiBackend api;
  for (int seed = 0; seed < 100 * effort() && !HasFailure(); ++seed) {
    const DenseCall call = random_call_with_options(seed, 1 << 18);
    if (seed % 4 == 0) {
      check(call, api);
    } else {
      check(call);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomCpuCalls, ::testing::Values(cpu_target()), name_of_target);

}  // namespace
}  // namespace softlight::test
