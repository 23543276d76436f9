// What all threads of a call share.
#pragma once

#include "cpu/access.hpp"

namespace softlight::cpu {

struct Job {
  const Problem& problem;
  const Plan& plan;
  const Kernels& kernels;
  const RecipeKernels& recipe;
  const Access& access;
  bool has_distant_cache;

  [[nodiscard]] bool along() const { return plan.lanes == Lanes::along; }
  /// The element at (`row`, `position`) of a block that holds a tile.
  template <class Real>
  [[nodiscard]] Real& element(Block block, std::int64_t row, std::int64_t position) const {
    return static_cast<Real*>(
        block.data)[along() ? row * block.pitch + position : position * block.pitch + row];
  }
  [[nodiscard]] const TileKernels& tile_kernels() const {
    if (access.converts()) return access.converting();
    return along() ? recipe.along : recipe.across;
  }
  [[nodiscard]] const ElementKernels& element_kernels() const {
    return along() ? kernels.along : kernels.across;
  }
};

}  // namespace softlight::cpu
