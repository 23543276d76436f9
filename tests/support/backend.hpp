// Somewhere to run a call.
#pragma once

#include <optional>
#include <string>

#include "support/call.hpp"

namespace softlight::test {

class Backend {
 public:
  virtual ~Backend() = default;

  /// Runs the call and leaves every array, guards and inputs too, as the run left it. Returns how
  /// it ran, for messages; or nothing if this back end is held to plans that cannot run the call.
  virtual std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) = 0;
};

}  // namespace softlight::test
