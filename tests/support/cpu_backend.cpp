#include "support/cpu_backend.hpp"

#include <stdexcept>

#include "support/passes.hpp"

namespace softlight::test {

std::optional<std::string> ApiBackend::run(const DenseCall& call, HostArrays& arrays) {
  const Arguments arguments = make_arguments(call, arrays);
  softlight::run(arguments.operation, arguments.arrays, arguments.options, context_);
  return "the public API";
}

std::optional<std::string> CpuBackend::run(const DenseCall& call, HostArrays& arrays) {
  return launch(make_arguments(call, arrays));
}

std::string CpuBackend::launch(const Arguments& arguments) {
  const Passes passes(arguments);
  HostArray scratch = make_scratch(passes.scratch_bytes());
  for (const Problem& problem : passes.problems(scratch.view().data)) {
    for (std::int64_t turn = 0; turn < problem.turns.size; ++turn) {
      cpu::run(one_turn(problem, turn), context_, set_);
    }
  }
  if (!scratch.guards_intact()) throw std::logic_error("bytes beside the scratch were written");
  return set_.name;
}

}  // namespace softlight::test
