// Bad input is refused before anything is written, by an error that names the argument, what was
// given and what is allowed.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "support/call.hpp"

namespace softlight::test {

using Words = std::initializer_list<std::string>;

/// Starts from a valid call, which each test then spoils.
class Refusal : public ::testing::Test {
 protected:
  void start(const Form& form, const std::vector<Role>& extras = {}) {
    DenseCall call{.form = form, .shape = {4, 6}};
    for (const Role role : extras) call.extras[role] = {};
    if (call.has(Role::seed) || call.has(Role::byte_mask) || call.has(Role::bit_mask)) {
      call.options.dropout = 0.5;
    }
    memory_ = make_arrays(call);
    const Arguments arguments = make_arguments(call, memory_);
    operation = arguments.operation;
    arrays = arguments.arrays;
    options = arguments.options;
    context = {};
    ASSERT_EQ(workspace_size(operation, arrays, options, context), 0U);
  }

  /// The view in that role, as a mutable reference of either constness.
  template <class Change>
  void change(Role role, const Change& apply) {
    const void* data = view(role).data;
    const auto visit = [&](auto&... views) {
      ((views && views->data == data ? apply(*views) : void()), ...);
    };
    visit(arrays.x, arrays.y, arrays.grad, arrays.out, options.lse, options.grad_lse,
          options.bias[0], options.bias[1], options.row_temperature, options.row_sink, options.mask,
          options.lengths, options.undropped, options.grad_bias[0], options.grad_bias[1],
          options.grad_sink, options.grad_temperature, options.sink_probability,
          options.saved_sink_probability);
    auto* seed = std::get_if<ConstView>(&options.seed);
    if (seed != nullptr && seed->data == data) apply(*seed);
  }

  void reshape(Role role, const Dims& shape) {
    change(role, [&](auto& view) {
      view.shape = shape;
      view.strides = {};
    });
  }

  /// Spoils each array of each kind of call in turn.
  template <class Change>
  void expect_refused_in_any_array(ErrorKind kind, Words words, const Change& spoil) {
    for (const Form& form : {forms::softmax.and_lse(), forms::log_from_y.and_lse(),
                             forms::logsumexp, forms::logsumexp_from_x}) {
      for (const auto& [role, array] : make_arrays({.form = form})) {
        start(form);
        change(role, spoil);
        EXPECT_TRUE(expect_refused(kind, words).starts_with(name_of(role) + std::string(" ")));
      }
    }
  }

  std::string expect_refused(ErrorKind kind, Words words) {
    const HostArrays before = memory_;
    EXPECT_THROW(workspace_size(operation, arrays, options, context), Error);
    std::string message;
    try {
      run(operation, arrays, options, context);
      ADD_FAILURE() << "not refused: " << *words.begin();
    } catch (const Error& error) {
      message = error.what();
      EXPECT_EQ(error.kind(), kind) << message;
    }
    for (const std::string& word : words) {
      EXPECT_NE(message.find(word), std::string::npos) << word << " is not in: " << message;
    }
    for (const auto& [role, array] : before) EXPECT_TRUE(array.same_bytes(memory_.at(role)));
    return message;
  }
  void expect_value_error(Words words) { expect_refused(ErrorKind::value, words); }

  View view(Role role) { return memory_.at(role).view(); }
  float* data(Role role) { return static_cast<float*>(view(role).data); }

  Operation operation = Operation::softmax;
  Arrays arrays;
  Options options;
  Context context;

 private:
  HostArrays memory_;
};

}  // namespace softlight::test
