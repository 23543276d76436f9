// The per-row step of a loss, on either back end.
#pragma once

#include <algorithm>
#include <string>

#include "families/loss/maths/job.hpp"
#include "softlight/options.hpp"

namespace softlight {

/// It depends on the number of rows alone, and so do the bits of a sum.
inline std::int64_t count_groups(const ops::LossRows& job) {
  return std::clamp<std::int64_t>((job.rows - 1) / ops::LossRows::group_rows + 1, 1,
                                  ops::LossRows::most_groups);
}

inline std::string to_string(const ops::LossRows& job) {
  return std::string(job.is_cross_entropy ? "cross_entropy" : "log_probs") +
         (job.backward ? "_backward" : "") + ", per-row step, " + std::to_string(job.rows) +
         " rows";
}

namespace cpu {

void run(const ops::LossRows& job, const Context& context);

/// Throws for a class that is out of range and not ignored.
void check_classes(const ops::LossRows& job);

}  // namespace cpu

namespace cuda {

class Registry;

void run(const ops::LossRows& job, Registry& registry, void* stream);

}  // namespace cuda
}  // namespace softlight
