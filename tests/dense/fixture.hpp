// The fixtures that run one case on many targets.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <vector>

#include "support/random.hpp"
#include "support/targets.hpp"
#include "support/trial.hpp"

namespace softlight::test {

/// Every formula, some with `lse` or `grad_lse`. Each is one kernel, so most cases keep to these.
inline constexpr std::array usual_forms{forms::softmax,
                                        forms::log_softmax.and_lse(),
                                        forms::logsumexp,
                                        forms::softmax_from_x.and_lse(),
                                        forms::softmax_from_y,
                                        forms::log_from_x,
                                        forms::log_from_y.and_lse(),
                                        forms::logsumexp_from_x};
inline constexpr std::int64_t usual_rows = 24;

Values joined(const std::vector<Values>& rows);
/// Adds all the options and gradients that the form of a call on two axes allows.
DenseCall with_every_option(DenseCall call);
/// Where the form allows, a forward call writes the sink's probability, and a backward call from y
/// takes it and writes the sink's gradient.
DenseCall with_sink_probability(DenseCall call);
std::string name_of_target(const ::testing::TestParamInfo<Target>& info);

/// Skips the test if the target's GPU is missing.
class OnTarget : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  static const Target& target() { return GetParam(); }
  /// The emulation is slow to compile each kernel, so by default it leaves some cases out.
  static bool takes_extras();
  /// Whether to run case `index` of a list: one of this slice's, and without extras, one in
  /// `one_in`.
  static bool takes(int index, int one_in);

  /// Fails the test unless the call runs and is right.
  Outcome check(const DenseCall& call);
  static Outcome check(const DenseCall& call, Backend& backend);
  /// The same, but returns false if the target has no plan for the call.
  bool check_if_legal(const DenseCall& call);

  Accelerator& accelerator() { return *accelerator_; }
  const std::vector<std::unique_ptr<Backend>>& backends() { return backends_; }

 private:
  Outcome run(const DenseCall& call);

  std::unique_ptr<Accelerator> accelerator_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

/// Over `planned_targets`.
class AsPlanned : public OnTarget {};

/// Over `schedule_targets`.
class OnEverySchedule : public OnTarget {
 protected:
  using OnTarget::takes;
  /// Without extras, the schedules take the cases of a list in turn.
  static bool takes(int index) { return takes(index, family_count); }

  static std::int64_t usual_width() { return target().width; }
  /// Lays the arrays of a call on two axes out as the schedule needs.
  static DenseCall arranged(DenseCall call);
  static DenseCall usual_call(const Form& form);
  /// The rows are repeated up to a multiple of eight, so that calls share their kernels.
  static DenseCall call_on(const Form& form, std::vector<Values> rows);
};

/// The same for long lists, which are cut into slices on a real GPU so that they run side by side.
class InSlices : public OnEverySchedule {};

}  // namespace softlight::test
