// Remembers a thread's last few plain calls. A small call is bound by host time, and one that
// differs from an earlier one only in its addresses needs neither its checks nor its plan again.
#pragma once

#include <array>
#include <memory>

#include "cuda/runner.hpp"

namespace softlight::cuda {

class RecentCalls {
 public:
  using FindRunner = Runner& (*)(const Context& context);

  explicit RecentCalls(FindRunner find_runner);
  ~RecentCalls();

  /// Checks and runs a call. Returns false, having done nothing, for one that it does not serve:
  /// with options on its elements, many axes, or arrays whose address ranges overlap.
  bool run(Operation operation, const Arrays& arrays, const Options& options,
           const Context& context);

 private:
  class Form;
  struct PlannedCall;

  PlannedCall* find(const Form& form);

  FindRunner find_runner_;
  std::array<std::unique_ptr<PlannedCall>, 8> calls_;
  std::size_t oldest_ = 0;
};

}  // namespace softlight::cuda
