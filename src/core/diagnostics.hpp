// The settings that show what a call does: SOFTLIGHT_PRINT_PLAN and SOFTLIGHT_DUMP_DIR. Each is
// read once.
#pragma once

#include <string>

#include "core/problem.hpp"

namespace softlight {

/// Throws if SOFTLIGHT_PRINT_PLAN is bad.
bool prints_plans();

/// One line on stderr: where a step runs, what it does, and how.
void print_plan(const std::string& device, const std::string& work, const std::string& plan);

/// For people: the formula, and for a problem its sizes and operands too.
std::string to_string(const ops::Recipe& recipe);
std::string to_string(const Problem& problem);
/// The same, with `name` in place of the formula's name.
std::string to_string(const Problem& problem, const std::string& name);

std::string describe_total(std::int64_t groups);

/// An absolute path, or empty if kernels are not dumped.
const std::string& dump_folder();

}  // namespace softlight
