// Splits a backward call with summed gradients into problems that a back end can run in order.
//
// The backward pass leaves terms in scratch memory: one for each row for a sink or a temperature,
// and for the biases, sums over a few turns along an axis that they broadcast along. A sum, which
// is one more formula, then takes each gradient from there. Every order is fixed, so the bits are.
#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "core/axes.hpp"
#include "core/operation.hpp"
#include "core/problem.hpp"

namespace softlight {

/// The problem that adds `terms` up into `total`. In each axis, `source` and `lse` stand for those
/// two, and the sum runs over the axes along which the total has stride 0.
Problem make_sum(const Buffer& terms, const Buffer& total, std::span<const Axis> axes);

class SummedGradients {
 public:
  static bool are_needed(const Options& options) { return wants_summed_gradients(options); }
  static bool are_needed(const Problem& call) {
    return call.recipe.is_backward() &&
           (call.has(ops::side) || call.has(ops::second_side) || call.has(ops::grad_sink) ||
            call.has(ops::grad_temperature));
  }

  /// `call` is what `describe` gave. More turns mean fewer terms, but fewer rows to work on at
  /// once. The turns are chosen to leave about `least_terms` bias terms.
  SummedGradients(const Problem& call, std::int64_t least_terms);

  /// A multiple of 16.
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// Calls `run(problem)` for each step, in order. Each has at least one row. `scratch` is aligned
  /// to 16 bytes, and on the call's device.
  template <class Run>
  void for_each_step(void* scratch, const Run& run) const {
    char* memory = static_cast<char*>(scratch);
    for (Problem pass : passes_) {
      for (const auto& [operand, offset] : redirected_)
        set_address(pass.buffers[operand], memory + offset);
      run(pass);
    }
    for (Sum sum : sums_) {
      set_address(sum.problem.buffers[ops::source], memory + sum.offset);
      run(sum.problem);
    }
  }

 private:
  struct Sum {
    Problem problem;
    std::size_t offset;  // of its terms in the scratch memory
  };

  /// Adds a pass of `turns` turns, each over `places` indices of the turn axis. It starts after
  /// `done_places` whole places.
  void add_pass(std::int64_t turns, std::int64_t places, std::int64_t done_places);
  void redirect_row_gradient(ops::Operand gradient);
  void redirect_bias_gradients(std::int64_t least_terms);
  void choose_turns(std::int64_t least_terms);
  /// Lays a gradient's terms out densely over `layout`, has the pass write them there, and returns
  /// their place.
  std::size_t reserve(Problem& layout, ops::Operand gradient);
  void add_sum(Problem& layout, ops::Operand gradient, std::size_t offset);

  Problem pass_;
  /// The operands of the pass that lie in the scratch memory, and where.
  std::vector<std::pair<ops::Operand, std::size_t>> redirected_;
  int turn_axis_ = 0;  // in `pass_.batch`
  std::int64_t turns_ = 1;
  std::vector<Problem> passes_;
  std::vector<Sum> sums_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace softlight
