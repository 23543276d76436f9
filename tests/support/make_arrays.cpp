// Builds the arrays of a DenseCall.
#include <cmath>
#include <cstring>

#include "support/call.hpp"
#include "support/dropout.hpp"
#include "support/random.hpp"
#include "support/reference.hpp"
#include "support/rows.hpp"

namespace softlight::test {
namespace {

bool is_per_row(const DenseCall& call, Role role) {
  return role == Role::lse || role == Role::grad_lse || role == Role::temperature ||
         role == Role::sink || role == Role::lengths || role == Role::sink_probability ||
         role == Role::saved_sink_probability ||
         (role == Role::out && call.form.operation == Operation::logsumexp) ||
         (role == Role::grad && call.form.operation == Operation::logsumexp_backward);
}

Shape usual_shape(const DenseCall& call, Role role) {
  if (const std::optional<Role> argument = argument_of(role)) {
    if (!call.has(*argument)) return role == Role::grad_sink ? Shape{} : call.shape;
    return shape_of(call, *argument);
  }
  if (role == Role::seed) return {2};
  if (role == Role::bit_mask) return {(count_of(call.shape) + 7) / 8};
  return is_per_row(call, role) ? per_row_shape(call.shape, call.options.dim) : call.shape;
}

DType usual_dtype(const DenseCall& call, Role role) {
  if (role == Role::mask || role == Role::byte_mask) return DType::boolean;
  if (role == Role::bit_mask) return DType::u8;
  if (role == Role::lengths) return DType::i32;
  return role == Role::seed ? DType::i64 : call.dtype;
}

Values usual_values(const DenseCall& call, Role role, std::int64_t count) {
  Random random(call.seed * 64 + static_cast<int>(role));
  if (role == Role::bit_mask) {
    return packed(drawn_mask(call.philox, call.options.dropout, count_of(call.shape)));
  }
  Values values = random.normal(count, role == Role::x || role == Role::sink ? 3 : 1);
  if (role == Role::temperature) {
    for (double& value : values) value = std::exp(value / 3);
  } else if (role == Role::mask || role == Role::byte_mask) {
    for (double& value : values) value = random.pick({0, 0, 1, 1, 1, 2, 128, 255});
  } else if (role == Role::lengths) {
    const auto width = static_cast<std::int64_t>(Rows(call).width());
    for (double& value : values) value = static_cast<double>(random.between(-1, width + 1));
  }
  return values;
}

HostArray make_array(const DenseCall& call, Role role, const Operand& operand, DType dtype) {
  const Shape shape = operand.shape.value_or(usual_shape(call, role));
  HostArray array(operand.dtype.value_or(dtype), shape, operand.layout);
  if (is_output(role) && !(role == Role::out && call.options.accumulate)) return array;
  if (role == Role::seed) {  // a double cannot hold these
    const View view = array.view();
    auto* words = static_cast<std::int64_t*>(view.data);
    std::memcpy(words, &call.philox.seed, sizeof *words);
    std::memcpy(words + view.strides[0], &call.philox.offset, sizeof *words);
  } else {
    array.assign(operand.values.empty() ? usual_values(call, role, count_of(shape))
                                        : operand.values);
  }
  return array;
}

void spoil(HostArray& array, const Values& included) {
  Values values = array.values();
  for (std::size_t place = 0; place < included.size(); ++place) {
    if (included[place] == 0) values[place] = std::array{nan, inf, -inf}[place % 3];
  }
  array.assign(values);
}

}  // namespace

Shape shape_of(const DenseCall& call, Role role) {
  return call.extras.at(role).shape.value_or(usual_shape(call, role));
}

HostArrays make_arrays(const DenseCall& call) {
  HostArrays arrays;
  const auto add = [&](Role role, const Operand& operand) {
    arrays.emplace(role, make_array(call, role, operand, usual_dtype(call, role)));
  };
  add(Role::x, call.x);
  for (const auto& [role, operand] : call.extras) add(role, operand);
  if (call.form.from_y) {
    const Values y = forward_values(call, arrays);
    if (call.has(Role::saved_sink_probability)) {
      arrays.at(Role::saved_sink_probability).assign(sink_probabilities(call, arrays));
    }
    auto saved = arrays.extract(Role::x);
    saved.key() = Role::y;
    saved.mapped().assign(y);
    arrays.insert(std::move(saved));
  }
  if (call.form.is_backward()) add(Role::grad, call.grad);
  if (!call.in_place) add(Role::out, call.out);
  if (call.form.with_lse) {
    const Role role = call.form.is_backward() ? Role::grad_lse : Role::lse;
    arrays.emplace(role, make_array(call, role, call.lse, arithmetic_of(arrays)));
  }
  if (call.spoils_excluded) {
    const Values included = included_by(call, arrays);
    for (auto& [role, array] : arrays) {
      const bool adds_to_it = call.options.accumulate && role == holder_of(call, Role::out);
      if (is_element_input(role) && array.shape() == call.shape && !is_per_row(call, role) &&
          !adds_to_it) {
        spoil(array, included);
      }
    }
  }
  return arrays;
}

}  // namespace softlight::test
