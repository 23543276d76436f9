// The launch arguments of the per-row step.
#pragma once

#include "cuda/device/total.hpp"
#include "families/loss/maths/job.hpp"

namespace softlight::cuda {

static_assert(loss_threads == ops::LossRows::group_rows);

struct LossArguments {
  ops::LossRows job;
  int blocks;
};

}  // namespace softlight::cuda
