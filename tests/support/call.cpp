#include "support/call.hpp"

#include <sstream>

namespace softlight::test {

void describe(std::ostream& text, const char* name, const Operand& operand) {
  if (operand.dtype) text << ", " << name << " " << format_of(*operand.dtype).name;
  if (operand.shape) text << ", " << name << " shape " << text_of(*operand.shape);
  const Layout& layout = operand.layout;
  if (!layout.strides.empty()) text << ", " << name << " strides " << text_of(layout.strides);
  if (layout.offset != 0) text << ", " << name << " offset " << layout.offset;
}

Operation Form::forward() const {
  constexpr int forward_count = static_cast<int>(Operation::softmax_backward);
  return static_cast<Operation>(static_cast<int>(operation) % forward_count);
}

std::string text_of(const DenseCall& call) {
  const Options& options = call.options;
  const Dims& dim = options.dim.list();
  std::ostringstream text;
  text << call.form.name << (call.form.with_lse ? " with lse, " : ", ")
       << format_of(call.dtype).name << " " << text_of(call.shape) << ", dim "
       << (options.dim.is_all() ? "all" : text_of(Shape(dim.begin(), dim.end())));
  if (options.scale != 1) text << ", scale " << options.scale;
  if (options.temperature != 1) text << ", temperature " << options.temperature;
  if (options.accumulate) text << ", accumulate";
  if (options.empty == Empty::nan) text << ", empty nan";
  if (options.batch_invariant) text << ", batch_invariant";
  if (options.softcap) text << ", softcap " << *options.softcap;
  if (options.sink) text << ", sink " << *options.sink;
  if (options.causal) text << ", causal";
  if (options.window) text << ", window " << text_of({options.window->left, options.window->right});
  if (options.diagonal) text << ", diagonal " << *options.diagonal;
  if (options.dropout != 0) text << ", dropout " << options.dropout;
  if (call.spoils_excluded) text << ", excluded elements spoilt";
  if (call.in_place) text << ", in place";
  describe(text, "x", call.x);
  describe(text, "grad", call.grad);
  describe(text, "out", call.out);
  describe(text, "lse", call.lse);
  for (const auto& [role, operand] : call.extras) {
    text << "; with " << name_of(role);
    describe(text, "its", operand);
  }
  if (call.has(Role::grad_bias) || call.has(Role::second_grad_bias))
    text << ", turns " << call.turns;
  text << ", seed " << call.seed;
  return text.str();
}

const char* name_of(Role role) {
  return std::array{"x",           "y",
                    "grad",        "out",
                    "lse",         "grad_lse",
                    "bias",        "second_bias",
                    "temperature", "sink",
                    "mask",        "lengths",
                    "seed",        "byte_mask",
                    "bit_mask",    "target",
                    "weight",      "grad_entropy",
                    "row_mask",    "saved_sink_probability",
                    "undropped",   "sink_probability",
                    "entropy",     "dx",
                    "grad_bias",   "second_grad_bias",
                    "grad_sink",   "grad_temperature"}
      .at(static_cast<int>(role));
}

std::optional<Role> argument_of(Role role) {
  if (role == Role::grad_bias) return Role::bias;
  if (role == Role::second_grad_bias) return Role::second_bias;
  if (role == Role::grad_sink) return Role::sink;
  if (role == Role::grad_temperature) return Role::temperature;
  return std::nullopt;
}

Role holder_of(const DenseCall& call, Role role) {
  if (role != Role::out || !call.in_place) return role;
  return call.form.is_backward() ? Role::grad : Role::x;
}

Arguments make_arguments(const DenseCall& call, const std::map<Role, View>& views) {
  const auto view = [&](Role role) -> std::optional<View> {
    const auto found = views.find(holder_of(call, role));
    if (found == views.end()) return std::nullopt;
    return found->second;
  };
  Arguments arguments{call.form.operation,
                      {view(Role::x), view(Role::y), view(Role::grad), view(Role::out)},
                      call.options,
                      call.turns};
  Options& options = arguments.options;
  options.lse = view(Role::lse);
  options.grad_lse = view(Role::grad_lse);
  options.bias = {view(Role::bias), view(Role::second_bias)};
  options.row_temperature = view(Role::temperature);
  options.row_sink = view(Role::sink);
  options.mask = view(Role::mask);
  options.lengths = view(Role::lengths);
  if (options.dropout != 0) options.seed = call.philox;
  for (const Role role : {Role::seed, Role::byte_mask, Role::bit_mask}) {
    if (const std::optional<View> seed = view(role)) options.seed = ConstView(*seed);
  }
  options.undropped = view(Role::undropped);
  options.grad_bias = {view(Role::grad_bias), view(Role::second_grad_bias)};
  options.grad_sink = view(Role::grad_sink);
  options.grad_temperature = view(Role::grad_temperature);
  options.sink_probability = view(Role::sink_probability);
  options.saved_sink_probability = view(Role::saved_sink_probability);
  return arguments;
}

Arguments make_arguments(const DenseCall& call, HostArrays& arrays) {
  std::map<Role, View> views;
  for (auto& [role, array] : arrays) views.emplace(role, array.view());
  return make_arguments(call, views);
}

}  // namespace softlight::test
