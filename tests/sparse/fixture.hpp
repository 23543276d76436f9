// Runs each test on the CPU (every instruction set), on the emulated GPU and on a real one.
#pragma once

#include <gtest/gtest.h>

#include <list>
#include <string>

#include "cpu/settings.hpp"
#include "sparse/trial.hpp"

namespace softlight::test {

class Sparse : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cpu") {
      // The tests that can afford only one site take the last, which SOFTLIGHT_ISA chooses.
      const cpu::InstructionSet& chosen = cpu::chosen_instruction_set();
      for (const auto& set : cpu::supported_instruction_sets()) {
        if (set.f32 != chosen.f32) sites.emplace_back(set);
      }
      sites.emplace_back(chosen);
      return;
    }
    try {
      sites.emplace_back(is_emulated() ? emulated_accelerator() : real_accelerator());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] static bool is_emulated() { return GetParam() == "emulated"; }
  /// Each new kernel takes the emulation a second to compile, so by default it runs only a few.
  [[nodiscard]] static bool takes_extras() { return !is_emulated() || effort() > 1; }

  /// Gives the last site's result.
  Values check(const SparseCase& call) {
    SCOPED_TRACE(call.text());
    const SparseTrial trial(call);
    Values result;
    for (Site& site : sites) {
      EXPECT_NO_THROW(result = trial.run(site));
      EXPECT_EQ(trial.judge(result), "");
    }
    return result;
  }

  std::list<Site> sites;
};

}  // namespace softlight::test
