// The refusals of biases, masks, ranges, sinks, dropout and summed gradients.
#include "core/refusal.hpp"
#include "softlight/loss.hpp"

namespace softlight::test {
namespace {

using enum Role;

/// An optional array, what errors call it, and a valid call that has it.
struct Extra {
  Role role;
  std::string name;
  Form form = forms::softmax;
  std::vector<Role> needs = {};
};

class OptionRefusal : public Refusal {
 protected:
  void start_with(const Extra& extra) {
    std::vector<Role> roles = extra.needs;
    roles.push_back(extra.role);
    start(extra.form, roles);
  }

  static std::vector<Extra> extras() {
    const Form backward = forms::softmax_from_x;
    return {{bias, "bias"},
            {second_bias, "second bias"},
            {temperature, "temperature"},
            {sink, "sink"},
            {mask, "mask"},
            {lengths, "lengths"},
            {seed, "seed"},
            {byte_mask, "seed"},
            {bit_mask, "seed"},
            {undropped, "undropped", forms::softmax, {seed}},
            {grad_bias, "grad_bias", backward, {bias}},
            {second_grad_bias, "second grad_bias", backward, {second_bias}},
            {grad_sink, "grad_sink", backward, {sink}},
            {grad_temperature, "grad_temperature", backward, {temperature}},
            {sink_probability, "sink_probability", forms::softmax, {sink}},
            {saved_sink_probability,
             "saved_sink_probability",
             forms::softmax_from_y,
             {sink, grad_sink}}};
  }
};

TEST_F(OptionRefusal, BadViews) {
  for (const Extra& extra : extras()) {
    start_with(extra);
    change(extra.role, [](auto& view) { view.data = nullptr; });
    expect_value_error({extra.name, "null pointer"});
    start_with(extra);
    change(extra.role, [](auto& view) { view.strides = {1, 2, 3}; });
    expect_value_error({extra.name, "one stride for each axis"});
    start_with(extra);
    reshape(extra.role, {5});
    expect_value_error({extra.name + " has shape (5,)"});
  }
}

TEST_F(OptionRefusal, TypesThatAnArrayMayNotHave) {
  for (const Extra& extra : extras()) {
    std::vector<int> wrong{4, 5, 6, 7};
    std::string allowed = "f16, bf16, f32 and f64";
    if (extra.role == mask) std::tie(wrong, allowed) = std::pair{std::vector{2, 5, 6}, "boolean"};
    if (extra.role == lengths)
      std::tie(wrong, allowed) = std::pair{std::vector{2, 4, 5}, "i32 and i64"};
    if (extra.name == "seed")
      std::tie(wrong, allowed) = std::pair{std::vector{2, 6}, "i64, boolean and u8"};
    wrong.push_back(200);
    for (const int dtype : wrong) {
      start_with(extra);
      change(extra.role, [&](auto& view) { view.dtype = static_cast<DType>(dtype); });
      expect_refused(ErrorKind::type, {extra.name + " has dtype", allowed});
    }
  }
}

TEST_F(OptionRefusal, ShapesThatDoNotBroadcast) {
  for (const Role role : {bias, second_bias, mask, byte_mask}) {
    for (const Dims& shape : {Dims{4}, Dims{6, 4}, Dims{1, 4, 6}, Dims{2, 6}, Dims{0, 6}}) {
      start(forms::softmax, {role});
      reshape(role, shape);
      expect_value_error({"has shape", "broadcast", "(4, 6)"});
    }
  }
}

TEST_F(OptionRefusal, PerRowShapesAreNeverGuessed) {
  for (const Role role : {temperature, sink, lengths}) {
    for (const Dims& shape : {Dims{6}, Dims{1, 4}, Dims{4, 6}, Dims{4, 1, 1}, Dims{1, 1, 1}}) {
      start(forms::softmax, {role});
      reshape(role, shape);
      expect_value_error({name_of(role) + std::string(" has shape"), "(4,) or (4, 1)"});
    }
  }
}

TEST_F(OptionRefusal, OutputsOfAnotherShapeThanTheirArgument) {
  for (const Extra& extra : extras()) {
    if (!is_output(extra.role) || extra.role == sink_probability) continue;
    start_with(extra);
    reshape(extra.role, {1});
    expect_value_error({extra.name + " has shape (1,)", "must have the shape of"});
  }
}

TEST_F(OptionRefusal, Overlaps) {
  for (const Extra& extra : extras()) {
    start_with(extra);
    change(extra.role, [&](auto& own) { own.data = view(out).data; });
    expect_value_error({"overlaps", "out", extra.name});
    if (!is_output(extra.role)) continue;
    for (const Role other : {x, extra.needs[0]}) {
      start_with(extra);
      change(extra.role, [&](auto& own) { own.data = view(other).data; });
      expect_value_error({extra.name + " overlaps"});
    }
    start_with(extra);
    change(extra.role, [](auto& own) { own.strides = Dims(Shape(own.shape.size(), 0)); });
    expect_value_error({extra.name + " has shape", "overlap"});
  }
}

TEST_F(OptionRefusal, NumbersOutOfRange) {
  start(forms::softmax, {seed});
  for (const auto& [value, text] : {std::pair{-0.1, "-0.1"}, {1.5, "1.5"}, {nan, "nan"}}) {
    options.dropout = value;
    expect_value_error({"dropout", text, "0 to 1"});
  }
  start(forms::softmax);
  for (const auto& [value, text] :
       {std::pair{0.0, "is 0"}, {-2, "-2"}, {inf, "inf"}, {nan, "nan"}}) {
    options.softcap = value;
    expect_value_error({"softcap", text, "above 0"});
  }
  options = {.scale = 1e300, .softcap = 1e-300};
  expect_value_error({"scale / softcap", "range"});
  start(forms::softmax, {bias});
  options.temperature = 1e-320;
  expect_value_error({"temperature", "range"});
}

TEST_F(OptionRefusal, NumberBesideItsArray) {
  start(forms::softmax, {temperature});
  options.temperature = 2;
  expect_value_error({"temperature is 2", "row_temperature"});
  start(forms::softmax, {sink});
  options.sink = 3;
  expect_value_error({"sink is 3", "row_sink"});
}

TEST_F(OptionRefusal, RangesOnTheWrongAxes) {
  start(forms::softmax, {lengths});
  reshape(lengths, {});
  for (const Axes& dim : {Axes{0, 1}, Axes::all()}) {
    options.dim = dim;
    expect_value_error({"lengths", "one axis"});
  }
  start(forms::softmax);
  for (const Axes& dim : {Axes(0), Axes{0, 1}}) {
    options = {.dim = dim, .causal = true};
    expect_value_error({"causal", "last"});
    options = {.dim = dim, .window = Window{1, 1}};
    expect_value_error({"window", "last"});
  }
  reshape(x, {24});
  reshape(out, {24});
  options = {.causal = true};
  expect_value_error({"causal", "queries and keys", "(24,)"});
}

TEST_F(OptionRefusal, DropoutWhereItHasNoMeaning) {
  for (const Form& form : forms::all) {
    start(form);
    options.dropout = 0.5;
    expect_value_error({form.may_be_greedy() ? "seed is missing" : "takes no dropout"});
    if (form.may_be_greedy() && !form.is_backward()) continue;
    std::vector<float> spare(24);
    start(form);
    options.undropped = View(spare.data(), {4, 6});
    expect_value_error({"takes no undropped"});
  }
  start(forms::softmax_from_x, {seed, bias});
  options.undropped = view(bias);
  options.bias = {};
  expect_value_error({"takes no undropped"});
}

TEST_F(OptionRefusal, GradientsThatTheCallCannotGive) {
  std::vector<float> spare(24);
  const View each_row(spare.data(), {4});
  start(forms::softmax, {bias});
  options.grad_bias[0] = View(spare.data(), {4, 6});
  expect_value_error({"softmax takes no grad_bias"});
  for (const Form& form : {forms::logsumexp, forms::log_from_y, forms::log_from_x}) {
    const bool lacks_argument = form.is_backward() && !form.from_y;
    const std::string complaint = form.from_y      ? "needs x, not y"
                                  : lacks_argument ? "needs"
                                                   : "takes no";
    const auto roles = lacks_argument ? std::vector<Role>{} : std::vector{sink, temperature};
    start(form, roles);
    options.grad_sink = each_row;
    expect_value_error({complaint, "grad_sink"});
    start(form, roles);
    options.grad_temperature = each_row;
    expect_value_error({complaint, "grad_temperature"});
  }
  start(forms::softmax_from_y);
  options.softcap = 30;
  expect_value_error({"needs x, not y", "softcap"});
}

TEST_F(OptionRefusal, SinkProbabilityWhereItHasNoMeaning) {
  std::vector<float> spare(4);
  const View each_row(spare.data(), {4});
  for (const Form& form : forms::all) {
    const bool writes = form.may_be_greedy() && !form.is_backward();
    start(form, writes ? std::vector<Role>{} : std::vector{sink});
    options.sink_probability = each_row;
    expect_value_error(
        {writes ? "needs a sink for sink_probability" : "takes no sink_probability"});
    start(form,
          form.is_backward() && !form.from_y ? std::vector{sink, grad_sink} : std::vector{sink});
    options.saved_sink_probability = each_row;
    expect_value_error({"takes no saved_sink_probability", "with y and grad_sink"});
  }
  start(forms::softmax_from_y, {sink});
  options.grad_sink = each_row;
  expect_value_error({"needs x, not y", "grad_sink", "saved_sink_probability"});
}

TEST_F(OptionRefusal, SinkProbabilityInALoss) {
  start(forms::softmax, {sink, sink_probability});
  try {
    run_loss(Loss::cross_entropy, {.logits = arrays.x, .target = arrays.out}, {.scores = options});
    ADD_FAILURE() << "not refused";
  } catch (const Error& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with("cross_entropy takes no sink_probability"))
        << error.what();
  }
}

TEST_F(OptionRefusal, SinkProbabilityNeverBroadcasts) {
  for (const Role role : {sink_probability, saved_sink_probability}) {
    for (const Dims& shape : {Dims{}, Dims{1}, Dims{1, 1}}) {
      start(is_output(role) ? forms::softmax : forms::softmax_from_y,
            is_output(role) ? std::vector{sink, role} : std::vector{sink, role, grad_sink});
      reshape(role, shape);
      expect_value_error({name_of(role) + std::string(" has shape"), "(4,) or (4, 1)"});
    }
  }
  start(forms::softmax_from_y, {sink, saved_sink_probability, grad_sink});
  reshape(sink, {1});
  expect_value_error({"grad_sink has shape (4,)", "the shape of sink"});
}

TEST(MaskRefusal, EveryArgument) {
  HostArray memory(DType::i64, {8});
  void* data = memory.view().data;
  const auto expect_refused = [&](const Dims& shape, double dropout, const Seed& from,
                                  const View& into, const char* words,
                                  ErrorKind kind = ErrorKind::value) {
    try {
      dropout_mask(shape, dropout, from, into);
      ADD_FAILURE() << "not refused: " << words;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), kind) << error.what();
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
    EXPECT_EQ(memory.unwritten(), 8);
  };
  const Dims shape{3, 5};
  const View flags(data, DType::boolean, shape);
  const Philox philox;
  const std::array<std::int64_t, 3> words{};
  expect_refused(shape, 1.1, philox, flags, "dropout is 1.1");
  expect_refused(shape, nan, philox, flags, "0 to 1");
  expect_refused({3, -5}, 0.5, philox, flags, "0 or more");
  expect_refused(shape, 0.5, {}, flags, "seed is missing");
  expect_refused(shape, 0.5, ConstView(words.data(), {3}), flags, "seed has shape (3,)");
  expect_refused(shape, 0.5, ConstView(words.data(), DType::u8, {2}), flags, "only i64",
                 ErrorKind::type);
  expect_refused(shape, 0.5, ConstView(data, DType::i64, {2}), flags, "out overlaps seed");
  expect_refused(shape, 0.5, philox, View(data, DType::f32, shape), "boolean and u8",
                 ErrorKind::type);
  expect_refused(shape, 0.5, philox, View(data, DType::boolean, {15}), "needs (3, 5)");
  expect_refused(shape, 0.5, philox, View(data, DType::u8, shape), "needs (2,)");
  expect_refused(shape, 0.5, philox, View(data, DType::boolean, shape, {1, 3}), "row-major");
  expect_refused(shape, 0.5, philox, View(nullptr, DType::boolean, shape), "null pointer");
}

}  // namespace
}  // namespace softlight::test
