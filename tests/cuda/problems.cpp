#include "cuda/problems.hpp"

#include <bit>

#include "core/dtype.hpp"
#include "core/summed_gradients.hpp"
#include "families/loss/call.hpp"
#include "support/passes.hpp"

namespace softlight::test {

Problem imagined(const DenseCall& call) {
  std::map<Role, View> views;
  const auto add = [&](Role role, const Operand& operand, const Shape& shape, DType usual) {
    const DType dtype = operand.dtype.value_or(usual);
    const std::uintptr_t address =
        ((views.size() + 1) << 44) + operand.layout.offset * size_of(dtype);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    views.emplace(role, View(reinterpret_cast<void*>(address), dtype, std::span(shape),
                             std::span(operand.layout.strides)));
  };
  const Form& form = call.form;
  const Shape per_row = per_row_shape(call.shape, call.options.dim);
  add(form.from_y ? Role::y : Role::x, call.x, call.shape, call.dtype);
  if (form.operation == Operation::logsumexp) {
    add(Role::out, {}, per_row, call.dtype);
  } else {
    add(Role::out, call.out, call.shape, call.dtype);
  }
  if (form.operation == Operation::logsumexp_backward) {
    add(Role::grad, {}, per_row, call.dtype);
  } else if (form.is_backward()) {
    add(Role::grad, call.grad, call.shape, call.dtype);
  }
  if (form.with_lse) add(form.is_backward() ? Role::grad_lse : Role::lse, {}, per_row, DType::f32);
  for (const auto& [role, operand] : call.extras)
    add(role, operand, operand.shape.value(), call.dtype);

  const Arguments arguments = make_arguments(call, views);
  if (!SummedGradients::are_needed(arguments.options)) return problem_of(arguments);
  alignas(16) static char scratch;
  const Problem described = describe(arguments.operation, arguments.arrays, arguments.options);
  return problems_of(SummedGradients(described, std::int64_t{1} << 23), &scratch).front();
}

namespace {

void add_options(DenseCall& call, Random& random) {
  const auto maybe = [&](Role role, Shape shape, std::optional<DType> dtype) {
    for (std::int64_t& size : shape) size = random.one_in(3) ? 1 : size;
    if (random.one_in(4)) call.extras[role] = {.dtype = dtype, .shape = shape};
  };
  const Shape per_row = per_row_shape(call.shape, call.options.dim);
  maybe(Role::bias, call.shape, std::nullopt);
  maybe(Role::second_bias, call.shape, DType::f32);
  maybe(Role::mask, call.shape, DType::boolean);
  maybe(Role::sink, per_row, DType::f32);
  if (call.options.temperature == 1) maybe(Role::temperature, per_row, DType::f32);
  if (call.options.dim.list().size() == 1) maybe(Role::lengths, per_row, DType::i64);
  if (!call.form.from_y && random.one_in(4)) call.options.softcap = 30;
  if (call.form.may_be_greedy() && random.one_in(3)) call.options.dropout = 0.1;
  if (!call.form.is_backward()) return;
  if (call.has(Role::bias)) call.extras[Role::grad_bias] = call.extras[Role::bias];
  if (call.has(Role::temperature) && !call.form.from_y) {
    call.extras[Role::grad_temperature] = call.extras[Role::temperature];
  }
}

}  // namespace

DenseCall random_call(Random& random) {
  const auto any_type = [&] {
    return random.pick({DType::f16, DType::bf16, DType::f32, DType::f64});
  };
  const auto any_size = [&](std::int64_t most) {
    const std::int64_t size = random.size_up_to(most);
    return random.one_in(2) ? size : (size + 7) / 8 * 8;
  };
  DenseCall call{.form = random.pick(forms::all), .dtype = any_type()};
  if (call.form.takes_lse() && random.one_in(4)) call.form = call.form.and_lse();

  const std::int64_t width = any_size(1 << 21);
  const std::int64_t inner = random.one_in(3) ? any_size((1 << 26) / width) : 1;
  call.shape = {random.size_up_to((std::int64_t{1} << 30) / width / inner), width, inner};
  call.options.dim = random.one_in(8) ? Axes{0, 2} : Axes{1};
  call.options.scale = random.one_in(3) ? 0.125 : 1;
  call.options.accumulate = call.form.may_accumulate() && random.one_in(5);
  call.options.batch_invariant = random.one_in(6);
  if (call.form.may_be_greedy() && random.one_in(8)) call.options.temperature = 0;
  for (Operand* operand : {&call.x, &call.grad, &call.out}) {
    if (random.one_in(6)) operand->dtype = any_type();
    if (random.one_in(6)) operand->layout = random.layout(call.shape);
  }
  if (random.one_in(2)) add_options(call, random);
  return call;
}

Problem random_loss_pass(Random& random) {
  std::uintptr_t address = 0;
  const auto array = [&](DType dtype, const Dims& shape) {
    return View(std::bit_cast<void*>(address += std::uintptr_t{1} << 44), dtype, shape);
  };
  const DType dtype = random.pick({DType::bf16, DType::bf16, DType::f32, DType::f64});
  const std::int64_t classes = random.size_up_to(300000);
  const Dims shape{random.size_up_to(4096), classes, random.one_in(4) ? 64 : 1};
  const Dims per_row{shape[0], shape[2]};
  const bool picks = random.one_in(3);
  const bool soft = !picks && random.one_in(4);
  LossOptions options{.scores = {.dim = 1, .batch_invariant = random.one_in(6)},
                      .reduction = Reduction::none,
                      .label_smoothing = !picks && random.one_in(3) ? 0.1 : 0,
                      .entropy = picks};
  if (!picks && random.one_in(3)) options.weight = array(DType::f32, {classes});
  if (random.one_in(4)) options.scores.softcap = 30;
  if (random.one_in(4)) options.scores.mask = array(DType::boolean, {classes, 1});
  if (random.one_in(4)) options.scores.row_temperature = array(DType::f32, per_row);

  LossArrays arrays{.logits = array(dtype, shape),
                    .target = soft ? array(dtype, shape) : array(DType::i64, per_row)};
  Loss loss = picks ? Loss::log_probs : Loss::cross_entropy;
  arrays.state = array(DType::f64, {loss_state_size(loss, arrays, options)});
  const bool backward = random.one_in(2);
  if (random.one_in(3)) options.row_mask = array(DType::boolean, per_row);
  if (backward && !picks && random.one_in(2)) {
    loss = Loss::cross_entropy_with_gradient;
    arrays.state.reset();
    arrays.out = array(DType::f32, per_row);
    arrays.grad = array(DType::f32, per_row);
    arrays.dx = array(dtype, shape);
  } else if (backward) {
    loss = picks ? Loss::log_probs_backward : Loss::cross_entropy_backward;
    arrays.dx = array(dtype, shape);
  } else {
    arrays.out = array(DType::f32, per_row);
    if (picks) arrays.entropy = array(DType::f32, per_row);
  }
  return LossCall(loss, arrays, options, 1).pass(array(dtype, {}).data);
}

}  // namespace softlight::test
