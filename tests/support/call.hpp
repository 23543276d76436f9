// A call, described apart from any memory or back end. A new option is one more field or Role.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <ostream>
#include <string>

#include "core/problem.hpp"
#include "softlight/softlight.hpp"
#include "support/host_array.hpp"

namespace softlight::test {

/// An operation, with the choices that change which arrays it takes.
struct Form {
  const char* name;
  Operation operation;
  bool from_y = false;
  /// A forward call also writes `lse`; a backward call also takes `grad_lse`.
  bool with_lse = false;

  [[nodiscard]] constexpr bool is_backward() const {
    return operation >= Operation::softmax_backward;
  }
  /// The operation itself, or the one that it differentiates.
  [[nodiscard]] Operation forward() const;
  [[nodiscard]] bool takes_lse() const { return forward() != Operation::logsumexp; }
  [[nodiscard]] bool may_be_greedy() const { return forward() <= Operation::softmin; }
  [[nodiscard]] bool may_accumulate() const { return operation != Operation::logsumexp; }
  [[nodiscard]] bool may_run_in_place() const { return takes_lse(); }
  [[nodiscard]] constexpr Form and_lse() const { return {name, operation, from_y, true}; }
};

namespace forms {
inline constexpr Form softmax{"softmax", Operation::softmax};
inline constexpr Form softmin{"softmin", Operation::softmin};
inline constexpr Form log_softmax{"log_softmax", Operation::log_softmax};
inline constexpr Form logsumexp{"logsumexp", Operation::logsumexp};
inline constexpr Form softmax_from_x{"softmax_from_x", Operation::softmax_backward};
inline constexpr Form softmax_from_y{"softmax_from_y", Operation::softmax_backward, true};
inline constexpr Form softmin_from_x{"softmin_from_x", Operation::softmin_backward};
inline constexpr Form softmin_from_y{"softmin_from_y", Operation::softmin_backward, true};
inline constexpr Form log_from_x{"log_from_x", Operation::log_softmax_backward};
inline constexpr Form log_from_y{"log_from_y", Operation::log_softmax_backward, true};
inline constexpr Form logsumexp_from_x{"logsumexp_from_x", Operation::logsumexp_backward};

inline constexpr std::array all{softmax,        softmin,        log_softmax,     logsumexp,
                                softmax_from_x, softmax_from_y, softmin_from_x,  softmin_from_y,
                                log_from_x,     log_from_y,     logsumexp_from_x};
}  // namespace forms

enum class Role : std::uint8_t {
  x,
  y,
  grad,
  out,
  lse,
  grad_lse,
  // The rest are a DenseCall's `extras`.
  bias,
  second_bias,
  temperature,
  sink,
  mask,
  lengths,
  seed,  // `DenseCall::philox` as an array
  byte_mask,
  bit_mask,
  target,  // these four, and `entropy` and `dx`, are a loss's
  weight,
  grad_entropy,
  row_mask,
  saved_sink_probability,  // filled with the reference's, as y is
  undropped,
  sink_probability,
  entropy,
  dx,
  grad_bias,
  second_grad_bias,
  grad_sink,
  grad_temperature,
};
const char* name_of(Role role);
constexpr bool is_output(Role role) {
  return role == Role::out || role == Role::lse || role >= Role::undropped;
}
/// The float inputs that have a value for each element.
constexpr bool is_element_input(Role role) {
  return role <= Role::grad || role == Role::bias || role == Role::second_bias;
}
/// The argument whose summed gradient `role` is, if any.
std::optional<Role> argument_of(Role role);

struct Operand {
  /// For floats, by default `DenseCall::dtype`; for `lse` and `grad_lse`, that of the arithmetic.
  std::optional<DType> dtype = std::nullopt;
  Layout layout = {};
  /// By default seeded numbers that suit the role. For `out`: what `accumulate` adds to.
  Values values = {};
  /// By default that of x, without the axes of `dim` for a per-row array. A gradient has its
  /// argument's.
  std::optional<Shape> shape = std::nullopt;
};

struct DenseCall {
  Form form = forms::softmax;
  Shape shape = {};
  DType dtype = DType::f32;
  /// Without views or a seed: `form`, `extras` and `philox` decide on those.
  Options options = {};
  /// The forward's input. A backward call from y gets the reference's y, in this type and layout.
  Operand x = {};
  Operand grad = {};
  Operand out = {};
  /// `lse`, or `grad_lse` in a backward call.
  Operand lse = {};
  /// `out` is x, or `grad` in a backward call.
  bool in_place = false;
  std::map<Role, Operand> extras = {};
  /// What dropout draws from, unless it is given a byte mask.
  Philox philox = {0xf1e2d3c4b5a69788, 0x8123456789abcdef};
  /// Puts NaN and infinities wherever an input's element is excluded.
  bool spoils_excluded = false;
  /// How many turns a bias's gradient is summed in, where the test rather than the library decides.
  int turns = 3;
  std::uint64_t seed = 0;

  [[nodiscard]] bool has(Role role) const { return extras.contains(role); }
  [[nodiscard]] bool has_range() const {
    return has(Role::lengths) || options.causal || options.window;
  }
};

std::string text_of(const DenseCall& call);
/// Writes whatever is unusual about an operand.
void describe(std::ostream& text, const char* name, const Operand& operand);

/// The arrays of a call. In place, `out` is absent.
using HostArrays = std::map<Role, HostArray>;

/// The role whose array holds `role`. They differ only for `out` in an in-place call.
Role holder_of(const DenseCall& call, Role role);

/// The shape of one of the call's `extras`.
Shape shape_of(const DenseCall& call, Role role);

/// The call's arrays, with inputs filled and outputs poisoned.
HostArrays make_arrays(const DenseCall& call);

/// A call's arguments in the form that the library takes.
struct Arguments {
  Operation operation;
  Arrays arrays;
  Options options;
  int turns = 1;
};

Arguments make_arguments(const DenseCall& call, const std::map<Role, View>& views);
Arguments make_arguments(const DenseCall& call, HostArrays& arrays);

inline Problem problem_of(const Arguments& arguments) {
  return make_problem(arguments.operation, arguments.arrays, arguments.options);
}

}  // namespace softlight::test
