// Queues sparse kernels on one stream.
#pragma once

#include <cstddef>

#include "core/workspace.hpp"
#include "cuda/fitting.hpp"
#include "cuda/registry.hpp"
#include "cuda/runner.hpp"
#include "families/sparse/cuda/tuning.hpp"
#include "families/sparse/device/arguments.hpp"
#include "families/sparse/device/plan.hpp"
#include "families/sparse/problem.hpp"

namespace softlight::cuda::segmented {

struct Launcher {
  Registry& registry;
  void* stream;
  Tuning tuning;
  Condition condition = {};

  /// A launcher whose kernels do nothing unless they find `wanted` at `order`.
  [[nodiscard]] Launcher only_if(const char* order, Order wanted) const {
    return {registry, stream, tuning, {order, wanted}};
  }

  template <class Arguments>
  void launch(const Plan& plan, Index blocks, const Arguments& arguments) const {
    Conditional<Arguments> all{condition, arguments};
    launch(plan, blocks, &all, all.arguments.first_block);
  }

  /// `data` starts a pack, and has room for a whole number of them.
  void clear(char* data, std::size_t bytes) const;

  /// Sets the threads, and as many blocks to a multiprocessor as leave each thread `registers`.
  void occupy(Plan& plan, int threads, int registers) const;

 private:
  void launch(const Plan& plan, Index blocks, const void* arguments, Index& first_block) const;
};

inline char* take(Scratch& scratch, Index count, Index size) {
  return static_cast<char*>(scratch.take(count, size));
}

constexpr Type integer_type(bool wide) { return wide ? Type::i64 : Type::i32; }

}  // namespace softlight::cuda::segmented
