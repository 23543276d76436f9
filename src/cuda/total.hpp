// The sum or the mean of one value a row, from the terms that a pass leaves for groups of rows.
#pragma once

#include "core/workspace.hpp"
#include "cuda/device/total.hpp"
#include "cuda/registry.hpp"

namespace softlight::cuda {

/// Takes room for the terms of `groups`, which the pass must write to `terms` of the result.
TotalArguments plan_total(const ops::LossTotal& total, std::int64_t groups,
                          const DeviceInfo& device, Scratch& scratch);

void add_groups(TotalArguments arguments, Registry& registry, void* stream);

}  // namespace softlight::cuda
