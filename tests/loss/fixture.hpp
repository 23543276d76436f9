// The fixture that runs one loss or sharded call on many targets.
#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "loss/loss_trial.hpp"
#include "support/random.hpp"
#include "support/targets.hpp"

namespace softlight::test {

/// Skips the test if the target's GPU is missing.
class LossTest : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (needs_more_effort(target(),
                          ::testing::UnitTest::GetInstance()->current_test_info()->name())) {
      GTEST_SKIP() << "needs SOFTLIGHT_TEST_EFFORT=2";
    }
    for (const cpu::InstructionSet& set : target().instruction_sets) {
      executors_.push_back(cpu_executor(&set));
    }
    if (target().machine == Machine::cpu) return;
    try {
      accelerator_ = target().machine == Machine::gpu ? real_accelerator() : emulated_accelerator();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
    force(target().family);
  }

  /// Without a family, the planner decides.
  void force(std::optional<Family> family) {
    executors_.clear();
    executors_.push_back(gpu_executor(*accelerator_, family ? chooser_of(*family) : PlanChooser{}));
  }

  static const Target& target() { return GetParam(); }
  static bool is_emulated() { return target().machine == Machine::emulation; }
  /// Kernels are slow to compile, so by default the schedules share a list of cases: each runs on
  /// one of them in the emulation, and on two others on a GPU.
  static bool takes(int index) {
    if (target().machine == Machine::cpu || effort() > 1) return true;
    return is_emulated() ? index % family_count == target().turn
                         : (index + 2 * target().turn) % 3 == 1;
  }

  /// Fails the test unless the call is right.
  LossOutcome check(const LossCase& call, bool hides_ignored = false) {
    const LossTrial trial(call);
    LossOutcome outcome;
    for (const auto& executor : executors_) {
      outcome = trial.run(*executor, hides_ignored);
      if (outcome.fault.empty()) continue;
      ADD_FAILURE() << outcome.fault;
      break;
    }
    return outcome;
  }

  /// Within 1e-6, or else within that `relative` error.
  static void expect_near(const Values& values, const Values& expected, double relative = 0) {
    ASSERT_EQ(values.size(), expected.size());
    for (std::size_t index = 0; index < values.size(); ++index) {
      const double error = relative == 0 ? 1e-6 : relative * std::abs(expected[index]);
      EXPECT_NEAR(values[index], expected[index], error) << "at " << index;
    }
  }

  Accelerator& accelerator() { return *accelerator_; }
  const std::vector<std::unique_ptr<Executor>>& executors() { return executors_; }

 private:
  std::unique_ptr<Accelerator> accelerator_;
  std::vector<std::unique_ptr<Executor>> executors_;
};

/// For cases that each have kernels of their own.
inline std::vector<Target> cheap_targets() {
  std::vector<Target> targets = machine_targets();
  std::erase_if(targets, [](const Target& target) {
    return target.machine == Machine::emulation && effort() == 1;
  });
  return targets;
}

/// Those that leave a row unread if it is not needed, and can be held to that.
inline std::vector<Target> fenced_targets() {
  std::vector<Target> targets = schedule_targets();
  // Short rows, and rows down a column, are read in groups.
  std::erase_if(targets, [](const Target& target) {
    return target.machine == Machine::gpu || target.family == Family::staged || target.transposed ||
           target.instruction_sets.size() > 1;
  });
  return targets;
}

inline constexpr ::testing::PrintToStringParamName target_name;

}  // namespace softlight::test
