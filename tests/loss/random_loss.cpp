#include "loss/random_loss.hpp"

#include <algorithm>

#include "support/random_call.hpp"

namespace softlight::test {
namespace {

/// The first of a run of seeded calls that has one axis for a row, and that `suits`.
DenseCall first_call(std::uint64_t seed, std::int64_t most_elements, bool (*suits)(const Form&)) {
  const auto make = seed % 3 == 0 ? random_call : random_call_with_options;
  for (std::uint64_t attempt = seed << 8;; ++attempt) {
    DenseCall call = make(attempt, most_elements);
    if (call.options.dim.list().size() != 1 || !suits(call.form)) continue;
    call.options.dropout = 0;
    for (const Role role : {Role::seed, Role::byte_mask, Role::bit_mask, Role::undropped}) {
      call.extras.erase(role);
    }
    call.seed = seed;
    return call;
  }
}

class LossMixer {
 public:
  explicit LossMixer(LossCase& call) : call_(call), random_(call.scores.seed ^ 0x2545f491) {}

  void mix() {
    DenseCall& scores = call_.scores;
    call_.operands[Role::dx] = {.dtype = scores.out.dtype, .layout = scores.out.layout};
    scores.grad = scores.out = scores.lse = {};
    scores.options.accumulate = false;
    if (random_.one_in(4)) call_.options.ignore_index = random_.pick({-1, 0, 1, 1 << 30});

    if (!call_.one_pass && random_.one_in(3)) {
      choose_log_probs();
    } else {
      choose_cross_entropy();
    }
    if (call_.targets != Targets::none) {
      const Shape shape = call_.loss == Loss::log_probs ? shape_of(call_, Role::target)
                          : call_.is_reduced()          ? Shape{}
                                                        : row_shape();
      add(Role::out, shape);
      add(Role::grad, !call_.one_pass ? shape : random_.one_in(3) ? Shape{} : row_shape());
    }
    if (random_.one_in(4)) add_with_gradient(Role::lse, Role::grad_lse);
    call_.without_grad = !call_.one_pass &&
                         (call_.has(Role::grad_lse) || call_.has(Role::grad_entropy)) &&
                         random_.one_in(5);
    keep_gradients_to_the_arithmetic();
    call_.forward_only = !call_.one_pass && random_.one_in(10);
    call_.spoils_ignored = std::ranges::count(scores.x.layout.strides, 0) == 0 && random_.one_in(2);
    if (random_.one_in(3)) add_row_mask();
  }

 private:
  Shape row_shape(bool keepdim) {
    return per_row_shape(call_.scores.shape, call_.scores.options.dim, keepdim);
  }
  Shape row_shape() { return row_shape(random_.one_in(3)); }

  Operand& add(Role role, const Shape& shape) {
    Operand& operand = call_.operands[role] = {.shape = shape};
    if (random_.one_in(3)) operand.layout = random_.layout(shape);
    if (random_.one_in(8)) operand.dtype = random_.pick(all_dtypes);
    return operand;
  }

  void add_with_gradient(Role role, Role gradient) {
    add(role, row_shape());
    if (!random_.one_in(4)) add(gradient, row_shape());
  }

  void add_classes(const Shape& shape) {
    add(Role::target, shape).dtype = random_.pick({DType::i32, DType::i64});
  }

  void add_row_mask() {
    Shape shape = row_shape();
    for (std::int64_t& size : shape) size = random_.one_in(8) ? 1 : size;
    add(Role::row_mask, shape).dtype = DType::boolean;
  }

  void keep_gradients_to_the_arithmetic() {
    if (arithmetic_of(call_) == DType::f64) return;
    const auto narrow = [](Operand& operand) {
      if (operand.dtype == DType::f64) operand.dtype = DType::f32;
    };
    narrow(call_.operands[Role::dx]);
    for (auto& [role, operand] : call_.scores.extras) narrow(operand);
  }

  void choose_log_probs() {
    call_.loss = Loss::log_probs;
    if (random_.one_in(2)) add_with_gradient(Role::entropy, Role::grad_entropy);
    if (call_.has(Role::grad_entropy) && random_.one_in(4)) {
      call_.targets = Targets::none;
    } else if (random_.one_in(2)) {
      add_classes(row_shape());
    } else {
      Shape shape = row_shape(true);
      shape[axis_of(call_.scores)] = random_.pick({2, 3, 5, 40});
      add_classes(shape);
    }
  }

  void choose_cross_entropy() {
    if (call_.scores.options.temperature == 0) call_.scores.options.temperature = 0.01;
    LossOptions& options = call_.options;
    options.reduction =
        random_.pick({Reduction::none, Reduction::none, Reduction::mean, Reduction::sum});
    if (call_.one_pass && options.reduction == Reduction::mean) options.reduction = Reduction::sum;
    if (random_.one_in(3)) options.label_smoothing = random_.pick({0.1, 0.1, 0.5, 1.0});
    if (random_.one_in(3)) options.z_loss = random_.pick({1e-4, 0.5});
    if (random_.one_in(3)) add(Role::weight, shape_of(call_, Role::weight));
    if (!random_.one_in(4)) return add_classes(row_shape());
    call_.targets = Targets::probabilities;
    options.ignore_index = LossOptions{}.ignore_index;
    Operand& target = add(Role::target, call_.scores.shape);
    if (random_.one_in(2)) target.layout = call_.operands[Role::dx].layout;
  }

  LossCase& call_;
  Random random_;
};

LossCase mixed_loss(std::uint64_t seed, std::int64_t most_elements, bool one_pass) {
  // These come with summed gradients, and with -inf where it excludes.
  LossCase call{.scores = first_call(seed, most_elements, [](const Form& form) {
                  return form.is_backward() && !form.from_y && form.forward() != Operation::softmin;
                })};
  call.one_pass = one_pass;
  LossMixer(call).mix();
  return call;
}

}  // namespace

LossCase random_loss(std::uint64_t seed, std::int64_t most_elements) {
  return mixed_loss(seed, most_elements, false);
}

LossCase random_one_pass_loss(std::uint64_t seed, std::int64_t most_elements) {
  return mixed_loss(seed, most_elements, true);
}

DenseCall random_shardable_call(std::uint64_t seed, std::int64_t most_elements) {
  return first_call(seed, most_elements, [](const Form&) { return true; });
}

Shape random_shards(DenseCall& call) {
  const std::int64_t total = call.shape[axis_of(call)];
  const auto axes_after = std::ssize(call.shape) - 1 - axis_of(call);
  for (const Role role : {Role::grad_bias, Role::second_grad_bias}) {
    if (!call.has(role)) continue;
    const Shape shape = shape_of(call, role);
    const std::int64_t axis = std::ssize(shape) - 1 - axes_after;
    if (axis < 0 || shape[axis] != total) call.extras.erase(role);
  }
  Random random(call.seed ^ 0x9e3779b9);
  Shape widths(random.pick({1, 2, 2, 3, 3, 4}));
  std::int64_t left = total;
  for (std::int64_t& width : widths) {
    width = random.one_in(6) ? 0 : random.between(0, left);
    left -= width;
  }
  widths[random.between(0, std::ssize(widths) - 1)] += left;
  return widths;
}

}  // namespace softlight::test
