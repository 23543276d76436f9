// Runs a family that has its own kernels on an instruction set, the emulation or a GPU.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <list>

#include "cuda/multipass.hpp"
#include "support/mirror.hpp"
#include "support/passes.hpp"
#include "support/targets.hpp"

namespace softlight::test {

/// Skips the test if the target's GPU is missing.
class SiteTest : public ::testing::TestWithParam<Target> {
 protected:
  using OnCpu = std::function<void(const cpu::InstructionSet&)>;
  using OnGpu = std::function<void(cuda::Registry&, Scratch, const cuda::Spread*)>;

  void SetUp() override {
    if (is_cpu()) return;
    try {
      use(GetParam().machine == Machine::gpu ? real_accelerator() : emulated_accelerator());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  void use(std::unique_ptr<Accelerator> accelerator) {
    registry_.reset();
    accelerator_ = std::move(accelerator);
    registry_.emplace(accelerator_->gpu());
  }

  static bool is_cpu() { return GetParam().machine == Machine::cpu; }
  static bool is_emulated() { return GetParam().machine == Machine::emulation; }
  /// Whether this target runs case number `index` of a list.
  static bool takes(int index) { return index % GetParam().turns == GetParam().turn; }

  /// Each way to cut a row that runs different code, as far as the device allows.
  [[nodiscard]] std::vector<cuda::Spread> spreads() const {
    if (is_cpu()) return {{}};
    std::vector<cuda::Spread> all{{.vector = 1, .members = 1, .parks = true},
                                  {.vector = 8, .members = 4, .parks = true},
                                  {.vector = 2, .members = 32},
                                  {.vector = 8, .members = 64, .parks = true},
                                  {.vector = 8, .members = 128},
                                  {.vector = 8, .members = 64, .cluster = 4, .parks = true},
                                  {.vector = 1, .members = 64, .cluster = 2}};
    const int most = registry_->device().max_cluster;
    std::erase_if(all, [most](const cuda::Spread& spread) { return spread.cluster > most; });
    return all;
  }

  /// Places the array for the next `run`, and returns its view there.
  View place(HostArray& array) {
    placed_.push_back(&array);
    if (is_cpu()) return array.view();
    regions_.push_back(mirrors_.emplace_back(*accelerator_, array).region());
    return mirrors_.back().view();
  }

  /// The same for an array that the next `run` must not touch. The emulation checks that.
  View place_unread(HostArray& array) {
    const View view = place(array);
    if (!is_cpu()) regions_.pop_back();
    return view;
  }

  /// Leaves the placed arrays as the call left them, and expects their guards to be intact.
  void run(const OnCpu& on_cpu, const OnGpu& on_gpu) {
    if (is_cpu()) {
      on_cpu(GetParam().instruction_sets.front());
    } else {
      const cuda::Spread* spread = forced ? &*forced : nullptr;
      const auto steps = [&](Scratch scratch) { on_gpu(*registry_, scratch, spread); };
      HostArray workspace = make_scratch(measure_workspace(steps));
      void* memory = place(workspace).data;
      accelerator_->confine(std::exchange(regions_, {}));
      steps(Scratch::over(memory));
      for (const Mirror& mirror : std::exchange(mirrors_, {})) mirror.fetch();
      EXPECT_TRUE(placed_.back()->guards_intact());
      placed_.pop_back();
    }
    for (const HostArray* array : std::exchange(placed_, {})) EXPECT_TRUE(array->guards_intact());
  }

  /// The spread to use. Without one, the planner decides.
  std::optional<cuda::Spread> forced;

 private:
  std::unique_ptr<Accelerator> accelerator_;
  std::optional<cuda::Registry> registry_;
  std::list<Mirror> mirrors_;
  Accelerator::Regions regions_;
  std::vector<HostArray*> placed_;
};

inline std::vector<Target> instruction_set_targets() {
  std::vector<Target> targets = planned_targets();
  std::erase_if(targets, [](const Target& target) { return target.machine != Machine::cpu; });
  return targets;
}

/// For a long list of seeded cases.
inline std::vector<Target> seeded_targets() {
  std::vector<Target> targets = instruction_set_targets();
  std::ranges::copy(sliced_targets(2, 16), std::back_inserter(targets));
  return targets;
}

}  // namespace softlight::test
