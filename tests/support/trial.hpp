// Runs a call and judges it:
//
//   const Trial trial({.form = forms::log_softmax, .shape = {3, 100}, .dtype = DType::bf16});
//   EXPECT_EQ(trial.run(backend).fault, "");
#pragma once

#include <string>

#include "support/backend.hpp"
#include "support/reference.hpp"

namespace softlight::test {

struct Outcome {
  bool ran = false;
  /// Empty if the call ran, every output is written and within its bound, and every other byte is
  /// unchanged. Otherwise what went wrong, with the call and its plan.
  std::string fault;
  Values out;
  Values lse;
  /// The outputs among the call's `extras`.
  std::map<Role, Values> extras;

  [[nodiscard]] const Values& of(Role role) const;
};

bool same_bits(const Outcome& left, const Outcome& right);

/// Empty if the array is written, within its bounds, and has nothing written beside it.
std::string faults_of_output(Role role, const HostArray& array, const Expected& expected);

/// The inputs and the reference are worked out once, for any number of runs.
class Trial {
 public:
  explicit Trial(DenseCall call);

  [[nodiscard]] Outcome run(Backend& backend) const;
  [[nodiscard]] const DenseCall& call() const { return call_; }
  /// The arrays as they are before a run.
  [[nodiscard]] const HostArrays& arrays() const { return arrays_; }

 private:
  [[nodiscard]] std::string judge(const HostArrays& after) const;

  DenseCall call_;
  HostArrays arrays_;
  Expected expected_;
};

}  // namespace softlight::test
