// The values that each output element of a call may take.
#pragma once

#include <map>
#include <vector>

#include "support/call.hpp"

namespace softlight::test {

/// A closed interval, rounding included. A NaN `exact` allows only NaN.
struct Allowed {
  double exact = 0;
  double low = 0;
  double high = 0;
  /// The documented rules leave this value open.
  bool open = false;

  [[nodiscard]] bool admits(double value) const;
};

/// For each output, in row-major order.
using Expected = std::map<Role, std::vector<Allowed>>;

Expected expected_of(const DenseCall& call, const HostArrays& arrays);

/// The exact y of the forward pass of `call`, before dropout.
Values forward_values(const DenseCall& call, const HostArrays& arrays);

/// The same for the sink of each row.
Values sink_probabilities(const DenseCall& call, const HostArrays& arrays);

/// f64 if any array is, else f32.
DType arithmetic_of(const HostArrays& arrays);

}  // namespace softlight::test
