#include "dense/fixture.hpp"

#include <stdexcept>

#include "support/cpu_backend.hpp"

namespace softlight::test {

Values joined(const std::vector<Values>& rows) {
  Values values;
  for (const Values& row : rows) values.insert(values.end(), row.begin(), row.end());
  return values;
}

DenseCall with_every_option(DenseCall call) {
  const Form& form = call.form;
  const std::int64_t width = call.shape.at(1);
  call.options.scale = 0.7;
  call.options.window = {width - width / 4, 2};
  call.options.causal = true;
  if (!form.from_y) call.options.softcap = 6;
  if (form.may_be_greedy()) call.options.dropout = 0.2;
  call.spoils_excluded = true;
  call.extras = {{Role::bias, {.dtype = DType::bf16}},
                 {Role::second_bias, {.shape = Shape{width}}},
                 {Role::temperature, {}},
                 {Role::sink, {.dtype = DType::f16}},
                 {Role::mask, {}},
                 {Role::lengths, {}}};
  if (form.may_be_greedy() && !form.is_backward()) call.extras[Role::undropped] = {};
  if (form.is_backward()) call.extras[Role::second_grad_bias] = {};
  if (form.is_backward() && !form.from_y) {
    call.extras[Role::grad_sink] = call.extras[Role::grad_temperature] = {};
  }
  return with_sink_probability(std::move(call));
}

DenseCall with_sink_probability(DenseCall call) {
  if (!call.form.may_be_greedy()) return call;
  if (!call.form.is_backward()) call.extras[Role::sink_probability].dtype = DType::f32;
  if (call.form.from_y) {
    call.extras[Role::saved_sink_probability].dtype = DType::f32;
    call.extras[Role::grad_sink].dtype = DType::f32;
  }
  return call;
}

std::string name_of_target(const ::testing::TestParamInfo<Target>& info) { return info.param.name; }

void OnTarget::SetUp() {
  if (needs_more_effort(target(),
                        ::testing::UnitTest::GetInstance()->current_test_info()->name())) {
    GTEST_SKIP() << "needs SOFTLIGHT_TEST_EFFORT=2";
  }
  for (const cpu::InstructionSet& set : target().instruction_sets) {
    backends_.push_back(std::make_unique<CpuBackend>(set));
  }
  if (target().machine == Machine::cpu) return;
  try {
    accelerator_ = target().machine == Machine::gpu ? real_accelerator() : emulated_accelerator();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    GTEST_SKIP() << error.what();
  }
  const std::optional<Family> family = target().family;
  if (family == Family::cluster && accelerator_->gpu().info().max_cluster == 1) {
    GTEST_SKIP() << "this GPU has no clusters";
  }
  backends_.push_back(
      std::make_unique<CudaBackend>(*accelerator_, family ? chooser_of(*family) : PlanChooser{}));
}

bool OnTarget::takes_extras() { return target().machine != Machine::emulation || effort() > 1; }

bool OnTarget::takes(int index, int one_in) {
  if (index % target().slices != target().slice) return false;
  return takes_extras() || (index + target().turn) % one_in == 0;
}

Outcome OnTarget::run(const DenseCall& call) {
  const Trial trial(call);
  Outcome outcome;
  for (const auto& backend : backends_) {
    outcome = trial.run(*backend);
    if (outcome.ran && !outcome.fault.empty()) ADD_FAILURE() << outcome.fault;
  }
  return outcome;
}

Outcome OnTarget::check(const DenseCall& call) {
  Outcome outcome = run(call);
  if (!outcome.ran) throw std::logic_error(outcome.fault);
  return outcome;
}

Outcome OnTarget::check(const DenseCall& call, Backend& backend) {
  Outcome outcome = Trial(call).run(backend);
  if (!outcome.fault.empty()) ADD_FAILURE() << outcome.fault;
  return outcome;
}

bool OnTarget::check_if_legal(const DenseCall& call) { return run(call).ran; }

DenseCall OnEverySchedule::arranged(DenseCall call) {
  if (!target().transposed) return call;
  call.x.layout.strides = transposed(call.shape).strides;
  if (call.form.takes_lse()) call.grad.layout.strides = call.x.layout.strides;
  if (call.form.operation != Operation::logsumexp) call.out.layout.strides = call.x.layout.strides;
  for (auto& [role, operand] : call.extras) {
    if (shape_of(call, role) == call.shape) operand.layout.strides = call.x.layout.strides;
  }
  return call;
}

DenseCall OnEverySchedule::usual_call(const Form& form) {
  return arranged({.form = form, .shape = {usual_rows, usual_width()}});
}

DenseCall OnEverySchedule::call_on(const Form& form, std::vector<Values> rows) {
  for (std::size_t index = 0; rows.size() % 8 != 0; ++index) rows.push_back(rows[index]);
  return arranged({.form = form,
                   .shape = {std::ssize(rows), std::ssize(rows[0])},
                   .x = {.values = joined(rows)}});
}

INSTANTIATE_TEST_SUITE_P(, AsPlanned, ::testing::ValuesIn(planned_targets()), name_of_target);
INSTANTIATE_TEST_SUITE_P(, OnEverySchedule, ::testing::ValuesIn(schedule_targets()),
                         name_of_target);
INSTANTIATE_TEST_SUITE_P(, InSlices, ::testing::ValuesIn(in_slices(schedule_targets(), 4)),
                         name_of_target);

}  // namespace softlight::test
