// The steps of a loss that are more than a dense pass, on either back end.
#pragma once

#include <algorithm>
#include <string>

#include "core/problem.hpp"
#include "core/workspace.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight {

/// A forward pass that leaves the terms of each group of rows, and then their total. The groups are
/// the plan's, so the back end finds room for them.
struct SummingPass {
  Problem pass;
  ops::LossTotal total;
};

/// The groups of the per-row step. They depend only on the number of rows, which fixes a sum's
/// bits.
inline std::int64_t count_groups(std::int64_t rows) {
  return std::clamp<std::int64_t>((rows - 1) / ops::LossRows::group_rows + 1, 1,
                                  ops::LossRows::most_groups);
}

inline std::string to_string(const ops::LossRows& job) {
  return std::string(job.recipe.cross_entropy ? "cross_entropy" : "log_probs") +
         (job.recipe.is_backward() ? "_backward" : "") + ", per-row step, " +
         std::to_string(job.rows) + " rows";
}

namespace cpu {

struct InstructionSet;

void run(const ops::LossRows& job, const Context& context);
void run(SummingPass step, const Context& context, const InstructionSet& set);

/// Throws for a class that is out of range and not ignored.
void check_classes(const ops::LossRows& job, const Context& context);

}  // namespace cpu

namespace cuda {

class Registry;
class Runner;
struct Plan;

void run(const ops::LossRows& job, Registry& registry, void* stream);
/// A dry run only takes the scratch memory.
void run(SummingPass step, const Plan& plan, Runner& runner, void* stream, Scratch scratch);

}  // namespace cuda
}  // namespace softlight
