#include "loss/cases.hpp"

#include <cfloat>

#include "support/random.hpp"

namespace softlight::test {
namespace {

DenseCall with_every_option(DenseCall call) {
  const std::int64_t width = call.shape[1];
  call.options.scale = 0.7;
  call.options.window = {width - width / 4, 2};
  call.options.causal = true;
  call.options.softcap = 6;
  call.spoils_excluded = true;
  call.extras = {{Role::bias, {.dtype = DType::bf16}},
                 {Role::second_bias, {.shape = Shape{width}}},
                 {Role::temperature, {}},
                 {Role::sink, {.dtype = DType::f16}},
                 {Role::mask, {}},
                 {Role::lengths, {}}};
  return call;
}

DenseCall with_gradients(DenseCall call) {
  for (const Role role : {Role::second_grad_bias, Role::grad_sink, Role::grad_temperature}) {
    call.extras[role] = {};
  }
  return call;
}

void transpose(DenseCall& call) {
  call.x.layout = transposed(call.shape);
  if (call.form.takes_lse()) call.grad.layout = call.x.layout;
  if (call.form.operation != Operation::logsumexp) call.out.layout = call.x.layout;
  for (auto& [role, operand] : call.extras) {
    if (shape_of(call, role) == call.shape) operand.layout = call.x.layout;
  }
}

struct HardRow {
  Values scores;
  std::int64_t target;
};

std::vector<HardRow> hard_rows(std::int64_t width) {
  const std::int64_t middle = width / 2;
  const std::int64_t last = width - 1;
  const auto row = [&](double rest, std::initializer_list<std::pair<std::int64_t, double>> some) {
    Values scores(width, rest);
    for (const auto& [index, score] : some) scores[index] = score;
    return scores;
  };
  const auto shifted = [&](double shift) {
    Values scores = Random(1).normal(width);
    for (double& score : scores) score += shift;
    return scores;
  };
  Values ramp(width);
  for (std::int64_t index = 0; index < width; ++index)
    ramp[index] = static_cast<double>(index) / 16;
  return {{row(-inf, {{0, 1e8}, {last, 1e8}}), last},
          {row(-inf, {{0, -245000}, {1, -245000}}), 0},
          {row(-inf, {{middle, 0}, {last, -20}}), middle},
          {row(-inf, {{last, 0}, {0, -40}}), last},
          {row(-30, {{middle, 0}}), middle},
          {row(-1, {{0, 0}}), 1},
          {row(-inf, {{middle, 3}}), middle},
          {row(-inf, {{middle, 3}}), 0},
          {row(-10000, {{1, 3}, {last, 2}}), 0},
          {row(-FLT_MAX, {}), last},
          {row(0, {}), middle},
          {row(0, {{1, 200}}), last},
          {shifted(-20000), 1},
          {shifted(1000), last},
          {ramp, 0},
          {Values(ramp.rbegin(), ramp.rend()), 0},
          {row(-inf, {}), 1},
          {row(-inf, {}), -100},
          {row(1, {{last, nan}}), 0},
          {row(1, {{middle, nan}}), middle},
          {row(1, {{last, nan}}), -100},
          {row(1, {{0, inf}}), 0},
          {row(1, {{0, inf}}), last},
          {row(1, {{0, inf}}), -100}};
}

}  // namespace

LossCase laid_out(LossCase call, const Target& target) {
  if (!target.transposed) return call;
  transpose(call.scores);
  call.operands[Role::dx].layout = transposed(call.scores.shape);
  if (call.targets == Targets::probabilities)
    call.operands[Role::target].layout = transposed(call.scores.shape);
  return call;
}

std::vector<LossCase> usual_losses(const Target& target) {
  const Shape shape{usual_rows, target.width};
  const DenseCall plain{.shape = shape};
  const Operand five_classes{.shape = Shape{usual_rows, 5}};
  std::vector<LossCase> calls{
      {.scores = plain},
      {.scores = {.shape = shape, .dtype = DType::bf16, .in_place = true},
       .options = {.reduction = Reduction::mean},
       .operands = {{Role::target, {.dtype = DType::i32}}},
       .spoils_ignored = true},
      {.scores = {.shape = shape, .dtype = DType::f16},
       .options = {.reduction = Reduction::mean, .label_smoothing = 0.1, .z_loss = 1e-4},
       .operands = {{Role::weight, {}}, {Role::lse, {}}, {Role::grad_lse, {}}},
       .spoils_ignored = true},
      {.scores = plain,
       .targets = Targets::probabilities,
       .options = {.reduction = Reduction::mean, .label_smoothing = 0.2},
       .operands = {{Role::weight, {.dtype = DType::bf16}}}},
      {.scores = {.shape = shape, .dtype = DType::bf16},
       .loss = Loss::log_probs,
       .operands = {{Role::entropy, {}}, {Role::grad_entropy, {}}}},
      {.scores = {.shape = shape, .dtype = DType::f64, .options = {.empty = Empty::nan}},
       .loss = Loss::log_probs,
       .operands = {{Role::target, five_classes}},
       .spoils_ignored = true},

      {.scores = with_gradients(with_every_option(plain)),
       .loss = Loss::log_probs,
       .operands = {{Role::target, five_classes},
                    {Role::entropy, {}},
                    {Role::grad_entropy, {}},
                    {Role::lse, {}},
                    {Role::grad_lse, {}}}},
      {.scores = with_gradients(with_every_option(plain)),
       .targets = Targets::probabilities,
       .options = {.reduction = Reduction::none, .z_loss = 0.01}},
      {.scores = {.shape = shape, .options = {.scale = -1.5, .temperature = 0.6, .sink = 2}},
       .loss = Loss::log_probs,
       .targets = Targets::none,
       .operands = {{Role::entropy, {}}, {Role::grad_entropy, {}}}},
      {.scores = with_gradients(with_every_option(plain)),
       .options = {.reduction = Reduction::none, .label_smoothing = 0.3},
       .operands = {{Role::weight, {}}}},
      {.scores = {.shape = shape, .dtype = DType::bf16, .options = {.softcap = 30}},
       .options = {.ignore_index = 1, .reduction = Reduction::sum},
       .operands = {{Role::dx, {.dtype = DType::f32}}}},
      {.scores = {.shape = shape, .options = {.empty = Empty::nan}},
       .options = {.reduction = Reduction::none, .label_smoothing = 1},
       .forward_only = true}};
  for (LossCase& call : calls) call = laid_out(call, target);
  return calls;
}

std::vector<DenseCall> usual_dense_calls(const Target& target) {
  const Shape shape{usual_rows, target.width};
  std::vector<DenseCall> calls{
      {.form = forms::softmax, .shape = shape, .dtype = DType::bf16, .in_place = true},
      {.form = forms::log_softmax.and_lse(), .shape = shape},
      {.form = forms::softmax_from_y, .shape = shape},
      with_gradients(with_every_option({.form = forms::softmax_from_x.and_lse(), .shape = shape})),
      {.form = forms::log_from_y.and_lse(), .shape = shape, .options = {.accumulate = true}},
      with_every_option({.form = forms::logsumexp, .shape = shape}),
      {.form = forms::softmin, .shape = shape, .options = {.temperature = 0}},
      {.form = forms::log_from_x, .shape = shape, .dtype = DType::f16},
      {.form = forms::logsumexp_from_x, .shape = shape, .dtype = DType::f64},
      with_every_option(
          {.form = forms::log_softmax, .shape = shape, .options = {.empty = Empty::nan}}),
      {.form = forms::softmax,
       .shape = shape,
       .extras = {{Role::sink, {}}, {Role::sink_probability, {}}}},
      {.form = forms::softmax_from_y.and_lse(),
       .shape = shape,
       .options = {.sink = 4.0},
       .extras = {{Role::saved_sink_probability, {}}, {Role::grad_sink, {}}}}};
  for (DenseCall& call : calls) {
    if (target.transposed) transpose(call);
  }
  return calls;
}

DenseCall with_hard_rows(DenseCall call) {
  for (const HardRow& row : hard_rows(call.shape[1])) {
    call.x.values.insert(call.x.values.end(), row.scores.begin(), row.scores.end());
  }
  return call;
}

LossCase with_hard_rows(LossCase call) {
  call.scores = with_hard_rows(call.scores);
  call.options.reduction = Reduction::none;
  call.options.ignore_index = -100;
  if (call.targets != Targets::classes) return call;
  const std::int64_t each = count_of(shape_of(call, Role::target)) / usual_rows;
  Values& classes = call.operands[Role::target].values;
  for (const HardRow& row : hard_rows(call.scores.shape[1])) {
    classes.insert(classes.end(), each, static_cast<double>(row.target));
  }
  return call;
}

}  // namespace softlight::test
