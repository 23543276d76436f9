// Losses and dense operations on shards, and seeded calls with and without shards. A failure prints
// its seed; SOFTLIGHT_TEST_EFFORT multiplies the number of seeds.
#include "loss/cases.hpp"
#include "loss/fixture.hpp"
#include "loss/random_loss.hpp"
#include "support/trial.hpp"

namespace softlight::test {
namespace {

class ShardTest : public LossTest {
 protected:
  using LossTest::check;

  void check(const DenseCall& call, const Shape& widths) {
    const Trial trial(call);
    for (const auto& executor : executors()) {
      ShardedBackend backend(*executor, widths);
      try {
        if (const std::string fault = trial.run(backend).fault; !fault.empty())
          ADD_FAILURE() << fault;
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }
};

class OnShards : public ShardTest {
 protected:
  /// Two shards of the usual width, which run the kernels of whole rows, around an empty one.
  static Target doubled() {
    Target whole = target();
    whole.width *= 2;
    return whole;
  }
  static std::vector<Shape> cuts() {
    const std::int64_t width = target().width;
    const bool is_slow = target().machine != Machine::cpu || width > 1000;
    if (is_slow && effort() == 1) return {{width, 0, width}};
    return {{width, 0, width}, {1, 2 * width - 9, 8}, {0, 2 * width, 0}};
  }
};

TEST_P(OnShards, Losses) {
  int index = 0;
  for (const LossCase& usual : usual_losses(doubled())) {
    if (!takes(index++)) continue;
    for (LossCase call : {usual, with_hard_rows(usual)}) {
      for (const Shape& widths : cuts()) {
        call.shards = widths;
        check(call);
      }
    }
  }
}

TEST_P(OnShards, DenseOperations) {
  int index = 0;
  for (const DenseCall& call : usual_dense_calls(doubled())) {
    if (!takes(index++)) continue;
    for (const Shape& widths : cuts()) {
      check(call, widths);
      check(with_hard_rows(call), widths);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, OnShards, ::testing::ValuesIn(schedule_targets()), target_name);

class SeededCalls : public ShardTest {
 protected:
  /// Gives `body` each of this target's seeds, and a limit on the elements.
  template <class Body>
  void for_each_seed(const Body& body) {
    const int seeds = is_emulated() ? 16 * (effort() - 1)
                                    : (target().machine == Machine::gpu ? 24 : 1500) * effort();
    int failed = 0;
    for (int seed = target().turn; seed < seeds && failed < 5; seed += target().turns) {
      const bool large = target().machine == Machine::gpu ? seed % 5 != 0 : seed % 101 == 100;
      if (target().machine != Machine::cpu) {
        const std::int64_t family = Random(seed).between(-3, family_count - 1);
        force(family < 0 ? std::nullopt : std::optional(static_cast<Family>(family)));
      }
      body(seed, large ? 1 << 17 : 1 << 11);
      failed =
          ::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
    }
  }
};

TEST_P(SeededCalls, Losses) {
  for_each_seed([&](int seed, int most) { check(random_loss(seed, most)); });
}

TEST_P(SeededCalls, LossesInOnePass) {
  for_each_seed([&](int seed, int most) { check(random_one_pass_loss(seed + 2000000, most)); });
}

TEST_P(SeededCalls, LossesOnShards) {
  for_each_seed([&](int seed, int most) {
    LossCase call = random_loss(seed + 1000000, most);
    call.shards = random_shards(call.scores);
    check(call);
  });
}

TEST_P(SeededCalls, DenseOperationsOnShards) {
  for_each_seed([&](int seed, int most) {
    DenseCall call = random_shardable_call(seed, most);
    const Shape widths = random_shards(call);
    check(call, widths);
  });
}

std::vector<Target> seeded_targets() {
  std::vector<Target> targets = sliced_targets(effort() > 1 ? 2 : 0, 8);
  targets.push_back(cpu_target());
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, SeededCalls, ::testing::ValuesIn(seeded_targets()), target_name);

}  // namespace
}  // namespace softlight::test
