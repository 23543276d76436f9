// Bad losses and shards are refused before anything is written, by an error that names the
// argument.
#include <gtest/gtest.h>

#include "loss/loss_trial.hpp"

namespace softlight::test {
namespace {

/// Starts from a valid call, which each test then spoils.
class LossRefusal : public ::testing::Test, protected LossRequest {
 protected:
  void start(LossCase call = {}, bool backward = false) {
    call.scores.shape = {4, 6};
    memory_ = make_arrays(call);
    static_cast<LossRequest&>(*this) = make_request(call, views_of(memory_), backward);
    if (!call.one_pass) arrays.state = spare({loss_state_size(loss, arrays, options)}, DType::f64);
    ASSERT_NO_THROW(loss_workspace_size(loss, arrays, options));
  }
  void start_backward() { start({}, true); }
  void start_one_pass() { start({.one_pass = true}, true); }
  void start_shard() {
    start();
    options.shard = {2, 10};
    options.shard->partial = spare(arrays.state->shape, DType::f64);
    ASSERT_NO_THROW(loss_workspace_size(loss, arrays, options));
  }

  /// Memory that no array of the call has.
  View spare(const Dims& shape, DType dtype = DType::f32) {
    return spares_.emplace_back(dtype, Shape(shape.begin(), shape.end())).view();
  }

  template <class Body>
  void expect_refused(const std::string& word, ErrorKind kind, const Body& body) {
    const HostArrays before = memory_;
    try {
      body();
      ADD_FAILURE() << "not refused: " << word;
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_EQ(error.kind(), kind) << message;
      EXPECT_NE(message.find(word), std::string::npos) << word << " is not in: " << message;
    }
    for (const auto& [role, array] : before)
      EXPECT_TRUE(array.same_bytes(memory_.at(role))) << word;
    for (const HostArray& array : spares_)
      EXPECT_EQ(array.unwritten(), count_of(array.shape())) << word;
    spares_.clear();
  }

  /// Then starts again from a plain cross-entropy.
  void expect_refused(const std::string& word, ErrorKind kind = ErrorKind::value) {
    expect_refused(word, kind, [&] { run_loss(loss, arrays, options); });
    start();
  }

  void SetUp() override { start(); }

 private:
  HostArrays memory_;
  std::vector<HostArray> spares_;
};

TEST_F(LossRefusal, MissingArrays) {
  arrays.logits.reset();
  expect_refused("logits");
  arrays.target.reset();
  expect_refused("target");
  arrays.out.reset();
  expect_refused("out");
  start({.loss = Loss::log_probs});
  options.entropy = true;
  expect_refused("entropy");
  start_backward();
  arrays.state.reset();
  expect_refused("state");
  start_backward();
  arrays.dx.reset();
  expect_refused("dx");
}

TEST_F(LossRefusal, Shapes) {
  arrays.target = spare({5}, DType::i64);
  expect_refused("target");
  arrays.target = spare({4, 2}, DType::i64);
  expect_refused("target");
  arrays.target = spare({4, 5});
  expect_refused("target");
  arrays.out = spare({3});
  expect_refused("out");
  options.reduction = Reduction::mean;
  expect_refused("out");
  options.weight = spare({5});
  expect_refused("weight");
  arrays.state = spare({arrays.state->shape[0] - 1}, DType::f64);
  expect_refused("state");
  start_backward();
  arrays.grad = spare({3});
  expect_refused("grad");
  start_backward();
  arrays.dx = spare({4, 5});
  expect_refused("dx");
  options.scores.dim = {0, 1};
  expect_refused("dim");
  options.scores.dim = 2;
  expect_refused("dim", ErrorKind::index);
}

TEST_F(LossRefusal, Types) {
  arrays.logits = spare({4, 6}, DType::i32);
  expect_refused("logits", ErrorKind::type);
  arrays.target = spare({4}, DType::u8);
  expect_refused("target", ErrorKind::type);
  arrays.out = spare({4}, DType::i32);
  expect_refused("out", ErrorKind::type);
  options.weight = spare({6}, DType::i32);
  expect_refused("weight", ErrorKind::type);
  arrays.state = spare(arrays.state->shape, DType::f32);
  expect_refused("state", ErrorKind::type);
  start_backward();
  arrays.dx = spare({4, 6}, DType::f64);
  expect_refused("dx", ErrorKind::type);
  start({.loss = Loss::log_probs});
  arrays.target = spare({4, 6});
  expect_refused("index", ErrorKind::type);
}

TEST_F(LossRefusal, Options) {
  for (const double smoothing : {-0.1, 1.5, nan}) {
    options.label_smoothing = smoothing;
    expect_refused("label_smoothing");
  }
  for (const double z_loss : {inf, nan}) {
    options.z_loss = z_loss;
    expect_refused("z_loss");
  }
  options.scores.temperature = 0;
  expect_refused("temperature");
  options.scores.accumulate = true;
  expect_refused("accumulate");
  options.scores.dropout = 0.5;
  options.scores.seed = Philox{};
  expect_refused("dropout");
  options.entropy = true;
  arrays.entropy = spare({4});
  expect_refused("entropy");
  start({.loss = Loss::log_probs});
  options.label_smoothing = 0.1;
  expect_refused("label_smoothing");
  start({.loss = Loss::log_probs});
  options.weight = spare({6});
  expect_refused("weight");
}

TEST_F(LossRefusal, Overlaps) {
  const auto within_logits = [&](const Dims& shape, const Dims& strides = {}) {
    return View(const_cast<void*>(arrays.logits->data), DType::f32, shape, strides);
  };
  arrays.out = within_logits({4});
  expect_refused("out");
  arrays.out->data = arrays.state->data;
  expect_refused("state");
  arrays.out->strides = {0};
  expect_refused("out");
  start_backward();
  arrays.dx = within_logits({4, 6}, {1, 4});
  expect_refused("dx");
}

TEST_F(LossRefusal, AClassOutOfRange) {
  for (const double bad : {6.0, -1.0, 0x1p32}) {
    const LossCase call{.operands = {{Role::target, {.values = {0, 1, -100, bad}}}}};
    for (const bool backward : {false, true}) {
      start(call, backward);
      expect_refused(std::to_string(static_cast<std::int64_t>(bad)));
    }
  }
}

TEST_F(LossRefusal, AClassOutOfRangeInARowThatIsKept) {
  for (const bool one_pass : {false, true}) {
    start({.operands = {{Role::target, {.values = {77, 1, 88, 0}}},
                        {Role::row_mask, {.values = {0, 1, 1, 1}}}},
           .one_pass = one_pass},
          one_pass);
    expect_refused("88");
  }
}

TEST_F(LossRefusal, RowMasks) {
  options.row_mask = spare({5}, DType::boolean);
  expect_refused("row_mask");
  options.row_mask = spare({4, 6}, DType::boolean);
  expect_refused("row_mask");
  options.row_mask = spare({4});
  expect_refused("row_mask", ErrorKind::type);
  options.row_mask = ConstView(arrays.out->data, DType::boolean, {4});
  expect_refused("row_mask");
}

TEST_F(LossRefusal, OnePass) {
  const auto expect = [&](const std::string& word, auto spoil, ErrorKind kind = ErrorKind::value) {
    start_one_pass();
    spoil();
    expect_refused(word, kind);
  };
  expect("needs grad, out and dx", [&] { arrays.grad.reset(); });
  expect("needs grad, out and dx", [&] { arrays.out.reset(); });
  expect("needs grad, out and dx", [&] { arrays.dx.reset(); });
  expect("target", [&] { arrays.target.reset(); });
  expect("no mean", [&] { options.reduction = Reduction::mean; });
  expect("no state", [&] { arrays.state = spare({0}, DType::f64); });
  expect("no shard", [&] { options.shard = {0, 6}; });
  expect("entropy", [&] { arrays.entropy = spare({4}); });
  expect("grad", [&] { arrays.grad = spare({3}); });
  expect("out", [&] { arrays.out = spare({}); });
  expect("out", [&] { options.reduction = Reduction::sum; });
  expect("dx", [&] { arrays.dx = spare({4, 5}); });
  expect("dx", [&] { arrays.dx = spare({4, 6}, DType::f64); }, ErrorKind::type);
  expect("out", [&] { arrays.out->data = arrays.dx->data; });
  expect("out", [&] { arrays.grad = *arrays.out; });
  expect("lse", [&] { options.scores.lse = arrays.out; });
}

TEST_F(LossRefusal, Shards) {
  for (const auto& [start, total] :
       {std::pair<std::int64_t, std::int64_t>{-1, 10}, {5, 10}, {0, 5}, {INT64_MAX, 10}}) {
    start_shard();
    options.shard->start = start;
    options.shard->total = total;
    expect_refused("start");
  }
  start_shard();
  options.shard->partial.reset();
  expect_refused("partial");
  start_shard();
  options.shard->partials = spare({2, arrays.state->shape[0]}, DType::f64);
  expect_refused("partial");
  start_shard();
  options.shard->partial.reset();
  options.shard->partials = spare({2, arrays.state->shape[0] + 1}, DType::f64);
  expect_refused("partials");
  start_shard();
  options.weight = spare({6});
  expect_refused("weight");
}

TEST_F(LossRefusal, ShardsOfDenseOperations) {
  const auto expect = [&](const std::string& word, ErrorKind kind, auto spoil) {
    const Arrays dense{.x = arrays.logits, .out = spare({4, 6})};
    Options given;
    const std::int64_t size = partial_size(Operation::softmax, dense);
    Shard shard{2, 10, spare({size}, DType::f64)};
    spoil(given, shard, size);
    expect_refused(word, kind, [&] { run_sharded(Operation::softmax, dense, given, shard); });
  };
  using Size = std::int64_t;
  const ErrorKind value = ErrorKind::value;
  expect("dim", value, [](Options& given, Shard&, Size) { given.dim = {0, 1}; });
  expect("dropout", value,
         [](Options& given, Shard&, Size) { given = {.dropout = 0.5, .seed = Philox{}}; });
  expect("start", value, [](Options&, Shard& shard, Size) { shard.start = 5; });
  expect("partial", value, [](Options&, Shard& shard, Size) { shard.partial.reset(); });
  expect("partial", value,
         [&](Options&, Shard& shard, Size size) { shard.partial = spare({size - 1}, DType::f64); });
  expect("partial", ErrorKind::type,
         [&](Options&, Shard& shard, Size size) { shard.partial = spare({size}); });
  expect("partials", value, [&](Options&, Shard& shard, Size size) {
    shard = {2, 10, std::nullopt, spare({0, size}, DType::f64)};
  });
}

}  // namespace
}  // namespace softlight::test
