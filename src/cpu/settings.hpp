// The instruction set and the thread count that the machine and the environment allow.
#pragma once

#include <string_view>

#include "cpu/backend.hpp"

namespace softlight::cpu {

/// The widest instruction set that the processor and SOFTLIGHT_ISA allow.
const InstructionSet& chosen_instruction_set();

/// What a value of SOFTLIGHT_NUM_THREADS asks for, or 0 if it is empty. Throws for a bad one.
int parse_thread_count(std::string_view text);

/// `parse_thread_count` of the environment variable, which is read once.
int threads_from_environment();

}  // namespace softlight::cpu
