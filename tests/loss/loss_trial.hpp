// Runs a loss and then its backward call, and judges both.
#pragma once

#include "loss/loss_reference.hpp"
#include "loss/shards.hpp"

namespace softlight::test {

struct LossOutcome {
  /// Empty if every output is written and within its bound, and every other byte is unchanged.
  /// Otherwise what went wrong, with the call and its plans.
  std::string fault;
  std::string route;
  std::map<Role, Values> outputs;

  [[nodiscard]] const Values& of(Role role) const { return outputs.at(role); }
};

bool same_bits(const LossOutcome& left, const LossOutcome& right);

/// What the library takes, but for the state. Views that belong to the other call are left out.
LossRequest make_request(const LossCase& call, Views views, bool backward);

/// The inputs and the reference are worked out once, for any number of runs.
class LossTrial {
 public:
  explicit LossTrial(LossCase call);

  /// With `hides_ignored`, the ignored rows of the logits may not be read; or if the call has a
  /// `row_mask`, the masked ones.
  [[nodiscard]] LossOutcome run(Executor& executor, bool hides_ignored = false) const;

 private:
  LossCase call_;
  HostArrays arrays_;
  Expected expected_;
};

}  // namespace softlight::test
