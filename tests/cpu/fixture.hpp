// Runs a test on each instruction set of this processor.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "cpu/backend.hpp"

namespace softlight::test {

using OnInstructionSet = ::testing::TestWithParam<cpu::InstructionSet>;

/// As the other kind of processor runs it, which must give the same bits.
inline cpu::InstructionSet with_other_cache(cpu::InstructionSet set) {
  set.has_distant_cache = !set.has_distant_cache;
  return set;
}

#define SOFTLIGHT_ON_EVERY_INSTRUCTION_SET(Suite)                                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(cpu::supported_instruction_sets()), \
                           [](const auto& tested) { return std::string(tested.param.name); })

}  // namespace softlight::test
