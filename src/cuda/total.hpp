// Computes the sum or the mean over rows, from the terms that a pass leaves for groups of rows.
#pragma once

#include "core/workspace.hpp"
#include "cuda/device/total.hpp"
#include "cuda/registry.hpp"

namespace softlight::cuda {

/// Reserves room for the terms of `groups`. The pass must write them to the result's `terms`.
TotalArguments plan_total(const ops::LossTotal& total, std::int64_t groups,
                          const DeviceInfo& device, Scratch& scratch);

void add_groups(TotalArguments arguments, Registry& registry, void* stream);

}  // namespace softlight::cuda
