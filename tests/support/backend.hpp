// The interface through which a test runs a call on the CPU, the emulation or a GPU.
#pragma once

#include <optional>
#include <string>

#include "support/call.hpp"

namespace softlight::test {

class Backend {
 public:
  virtual ~Backend() = default;

  /// Runs the call, and leaves every array as the run left it, including guards and inputs. Returns
  /// a description of the run for messages, or nothing if no plan that this back end allows can run
  /// the call.
  virtual std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) = 0;
};

}  // namespace softlight::test
