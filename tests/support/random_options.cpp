#include <algorithm>
#include <cmath>

#include "support/random_call.hpp"
#include "support/rows.hpp"

namespace softlight::test {
namespace {

/// Adds options to a call.
class Mixer {
 public:
  explicit Mixer(DenseCall& call)
      : call_(call),
        options_(call.options),
        random_(call.seed ^ 0x5bd1e995),
        rarity_(random_.pick({2, 3, 3, 5})) {}

  void mix() {
    choose_band();
    choose_biases();
    if (!call_.form.from_y && wants()) options_.softcap = random_.pick({0.7, 5.0, 50.0});
    if (wants()) choose_temperature();
    if (wants()) choose_sink();
    if (wants()) choose_mask();
    if (std::ranges::count(row_axes_of(call_.shape, options_.dim), true) == 1 && wants()) {
      choose_lengths();
    }
    if (call_.form.may_be_greedy() && random_.one_in(2)) choose_dropout();
    if (call_.form.is_backward()) choose_gradients();
    // Spoiling an expanded array would reach the included elements too.
    call_.spoils_excluded = std::ranges::count(call_.x.layout.strides, 0) == 0 &&
                            std::ranges::count(call_.grad.layout.strides, 0) == 0 &&
                            random_.one_in(2);
    if (call_.form.may_be_greedy() && (options_.sink || call_.has(Role::sink))) {
      choose_sink_probability();
    }
  }

 private:
  bool wants() { return random_.one_in(rarity_); }

  /// f64 is rare, since one such array makes the whole arithmetic f64.
  DType float_type() {
    if (random_.one_in(12)) return DType::f64;
    return random_.pick({call_.dtype, call_.dtype, DType::f32, DType::f16, DType::bf16});
  }

  Layout layout_for(const Shape& shape) {
    if (random_.one_in(3)) return random_.layout(shape);
    const bool like_x = shape == call_.shape && std::ranges::count(call_.x.layout.strides, 0) == 0;
    return like_x ? call_.x.layout : Layout{};
  }

  Operand& add(Role role, const Shape& shape) {
    return call_.extras[role] = {.layout = layout_for(shape), .shape = shape};
  }

  Shape with_some_ones(Shape shape) {
    for (std::int64_t& size : shape) size = random_.one_in(2) ? 1 : size;
    return shape;
  }

  Shape broadcast_shape() {
    if (random_.one_in(4)) return call_.shape;
    Shape shape = with_some_ones(call_.shape);
    if (random_.one_in(2)) shape.back() = call_.shape.back();
    while (!shape.empty() && shape[0] == 1 && random_.one_in(2)) shape.erase(shape.begin());
    return shape;
  }

  Shape row_shape() {
    if (random_.one_in(8)) return {};
    const Shape shape = per_row_shape(call_.shape, options_.dim, random_.one_in(2));
    return random_.one_in(2) ? shape : with_some_ones(shape);
  }

  /// Replaces about one value in `rarity`.
  void sprinkle(Values& values, int rarity, std::initializer_list<double> specials) {
    for (double& value : values) value = random_.one_in(rarity) ? random_.pick(specials) : value;
  }

  void choose_band() {
    const std::vector<bool> in_row = row_axes_of(call_.shape, options_.dim);
    if (in_row.size() < 2 || !in_row.back() || std::ranges::count(in_row, true) != 1) return;
    const std::int64_t keys = call_.shape.back();
    options_.causal = random_.one_in(3);
    if (random_.one_in(3)) {
      options_.window = {random_.size_up_to(keys) - 1,
                         random_.one_in(2) ? 0 : random_.size_up_to(keys)};
    }
    if (call_.has_range() && random_.one_in(2)) {
      options_.diagonal = random_.pick<std::int64_t>({0, -2, random_.between(-1, keys + 1)});
    }
  }

  void choose_biases() {
    for (const Role role : {Role::bias, Role::second_bias}) {
      if (!wants() || (role == Role::second_bias && !call_.has(Role::bias) && !wants())) continue;
      const Shape shape = broadcast_shape();
      Operand& bias = add(role, shape);
      bias.dtype = float_type();
      bias.values = random_.normal(count_of(shape), random_.pick({0.1, 1.0, 10.0}));
      if (random_.one_in(4)) {
        for (double& value : bias.values) value = std::round(value);
      }
      if (random_.one_in(3)) sprinkle(bias.values, 3, {-inf, -inf, -10000});
      if (random_.one_in(16)) bias.values[0] = random_.pick({nan, inf});
    }
  }

  void choose_temperature() {
    options_.temperature = 1;
    const Shape shape = row_shape();
    Operand& temperature = add(Role::temperature, shape);
    temperature.dtype = float_type();
    temperature.values = random_.normal(count_of(shape), 0.7);
    for (double& value : temperature.values) value = std::exp(value);
    if (random_.one_in(3)) sprinkle(temperature.values, 4, {0, -0.0});
    if (random_.one_in(6)) sprinkle(temperature.values, 6, {-1, nan, inf, -inf});
  }

  void choose_sink() {
    // Near the scores, or it would take all of the weight or none.
    const double x = call_.x.values[0];
    const double sign = call_.form.forward() == Operation::softmin ? -1 : 1;
    const double score = sign * options_.scale * x / std::max(options_.temperature, 0.5);
    const double centre = std::isfinite(score) && !options_.softcap ? std::round(score) : 0;
    if (random_.one_in(3)) {
      options_.sink = centre + random_.pick({0.0, 2.5, -7.0, 40.0});
      return;
    }
    const Shape shape = row_shape();
    Operand& sink = add(Role::sink, shape);
    sink.dtype = float_type();
    sink.values = random_.normal(count_of(shape), random_.pick({1.0, 10.0}));
    for (double& value : sink.values) value += centre;
    if (random_.one_in(4)) sprinkle(sink.values, 4, {-inf});
    if (random_.one_in(8)) sprinkle(sink.values, 6, {nan, inf});
  }

  void choose_mask() {
    const Shape shape = broadcast_shape();
    Operand& mask = add(Role::mask, shape);
    if (!random_.one_in(4)) return;
    mask.values.assign(count_of(shape), 0);
    sprinkle(mask.values, 50, {1});
  }

  void choose_lengths() {
    const Shape shape = row_shape();
    Operand& lengths = add(Role::lengths, shape);
    lengths.dtype = random_.pick({DType::i32, DType::i64});
    const auto width = static_cast<std::int64_t>(Rows(call_).width());
    lengths.values.resize(count_of(shape));
    for (double& value : lengths.values) value = static_cast<double>(random_.between(0, width));
    // In i64, these two have a low word of 0 and of 1.
    const bool wide = lengths.dtype == DType::i64;
    sprinkle(lengths.values, 8,
             {0, 1, -3, wide ? 0x1p40 : 0x1p31 - 1, wide ? 1 - 0x1p32 : -0x1p31});
  }

  void choose_dropout() {
    options_.dropout = random_.pick({0.1, 0.1, 0.25, 0.5, 0.5, 0.9, 0.001, 1.0});
    call_.philox = {random_.bits(), random_.one_in(2) ? 0 : random_.bits()};
    const std::int64_t kind = random_.between(0, 4);
    if (kind == 0) add(Role::seed, {2});
    if (kind == 1) add(Role::byte_mask, broadcast_shape());
    if (kind == 2) add(Role::bit_mask, {(count_of(call_.shape) + 7) / 8});
    if (!call_.form.is_backward() && random_.one_in(3)) {
      add(Role::undropped, call_.shape).dtype = float_type();
    }
  }

  void choose_gradients() {
    for (const Role role :
         {Role::grad_bias, Role::second_grad_bias, Role::grad_sink, Role::grad_temperature}) {
      const Role argument = argument_of(role).value_or(role);
      const bool of_number = argument == Role::sink && options_.sink;
      const bool needs_x = role >= Role::grad_sink;
      if (!(call_.has(argument) || of_number) || (needs_x && call_.form.from_y)) continue;
      if (!random_.one_in(4)) add_gradient(role);
    }
    call_.turns = random_.pick({1, 2, 3, 7, 32});
  }

  void add_gradient(Role role) {
    const Role argument = argument_of(role).value_or(role);
    const Shape shape = call_.has(argument) ? shape_of(call_, argument) : Shape{};
    add(role, shape).dtype = random_.one_in(2) ? DType::f32 : float_type();
  }

  void choose_sink_probability() {
    const bool from_y = call_.form.from_y;
    if ((call_.form.is_backward() && !from_y) || random_.one_in(4)) return;
    const Shape shape = per_row_shape(call_.shape, options_.dim, random_.one_in(2));
    add(from_y ? Role::saved_sink_probability : Role::sink_probability, shape).dtype =
        random_.one_in(2) ? DType::f32 : float_type();
    if (from_y) add_gradient(Role::grad_sink);
  }

  DenseCall& call_;
  Options& options_;
  Random random_;
  int rarity_;
};

}  // namespace

DenseCall random_call_with_options(std::uint64_t seed, std::int64_t most_elements) {
  DenseCall call = random_call(seed + (std::uint64_t{1} << 32), most_elements);
  Mixer(call).mix();
  return call;
}

}  // namespace softlight::test
