// Somewhere to run a loss or one step on a shard: the CPU, the emulated GPU or a real one.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "softlight/loss.hpp"
#include "support/cuda_backend.hpp"
#include "support/host_array.hpp"

namespace softlight::cpu {
struct InstructionSet;
}

namespace softlight::test {

struct LossRequest {
  Loss loss;
  LossArrays arrays;
  LossOptions options;
};

struct ShardRequest {
  Arguments arguments;
  Shard shard;
};

using Request = std::variant<LossRequest, ShardRequest>;

/// Rising offsets into an array's storage, each pair a first and an end.
using Stretches = std::vector<std::pair<std::size_t, std::size_t>>;

class Executor {
 public:
  virtual ~Executor() = default;

  /// Where the next `run` finds the array. A read of what is `hidden` throws in the emulation, and
  /// on the CPU ends the process if it fills a page.
  virtual View place(HostArray& array, const Stretches& hidden = {}) = 0;
  /// Lets the next `run` touch memory of the accelerator that was not placed.
  virtual void admit(std::span<std::byte> /*region*/) {}
  /// Leaves the placed arrays, guards and inputs too, as the run left them. Returns how it ran.
  virtual std::string run(const Request& request) = 0;
};

/// Without an instruction set, through the public API.
std::unique_ptr<Executor> cpu_executor(const cpu::InstructionSet* set, const Context& context = {});

/// Where `chooser` has no plan, the planner decides. Without one, a real GPU is reached through the
/// public API.
std::unique_ptr<Executor> gpu_executor(Accelerator& accelerator, PlanChooser chooser = {});

}  // namespace softlight::test
