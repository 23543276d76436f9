// NVRTC builds the sparse kernels with no warning and no spill, and they fit the device.
#include <gtest/gtest.h>

#include "cuda/compiling_gpu.hpp"
#include "cuda/problems.hpp"
#include "families/sparse/calls.hpp"
#include "families/sparse/cuda/backend.hpp"

namespace softlight::test {
namespace {

/// Calls on a large tensor, at addresses that are never touched.
class Imagined {
 public:
  Imagined(const cuda::DeviceInfo& device, DType type, std::int64_t heads)
      : gpu(device), type_(type), heads_(heads) {}

  Pattern coo() { return Pattern::coo(array(DType::i64, {2, entries}), shape(), true); }
  Pattern csr() {
    return Pattern::csr(array(DType::i32, {side + 1}), array(DType::i32, {entries}), shape());
  }
  Pattern ids(DType type) { return Pattern::segment_ids(array(type, {entries}), side); }

  void forward(Operation operation, const Pattern& pattern, std::int64_t dim) {
    run(sparse::softmax_call(operation, pattern, {.x = values(), .out = values()}, {.dim = dim}));
  }

  void backward(Operation operation, const Pattern& pattern, bool from_x,
                const SparseOptions& options) {
    Arrays arrays{.grad = options.dense_grad ? array(type_, shape()) : values(), .out = values()};
    (from_x ? arrays.x : arrays.y) = values();
    run(sparse::softmax_call(operation, pattern, arrays, options));
  }

  void coalesce() {
    run(sparse::coalesce_call(coo(), values(),
                              {array(DType::i64, {2, entries}), values(), array(DType::i64, {})}));
  }

  CompilingGpu gpu;

 private:
  static constexpr std::int64_t entries = 1 << 22;
  static constexpr std::int64_t side = 1 << 14;

  View array(DType type, const Dims& shape) {
    return {reinterpret_cast<void*>(++arrays_ << 40), type, shape};
  }
  View values() { return array(type_, {entries, heads_}); }
  [[nodiscard]] Dims shape() const { return {side, side, heads_}; }

  void run(const sparse::SparseCall& call) {
    call(*cuda::segmented::make_backend(runner_, nullptr), Scratch::over(values().data));
  }

  cuda::Runner runner_{gpu};
  DType type_;
  std::int64_t heads_;
  std::uintptr_t arrays_ = 0;
};

using SparseKernels = NeedsNvrtc;

TEST_F(SparseKernels, AllCompileForTheOldestGpu) {
  Imagined calls(devices.front(), DType::bf16, 6);
  calls.forward(Operation::log_softmax, calls.csr(), 1);
  calls.backward(Operation::softmax_backward, calls.coo(), false, {.dim = 0, .dense_grad = true});
  calls.forward(Operation::softmax, calls.ids(DType::i32), 0);
  calls.coalesce();
  EXPECT_EQ(calls.gpu.names.size(), 16U);  // but for buckets, which it lacks the shared memory for
}

TEST_F(SparseKernels, TheUsualOnesDoNotSpill) {
  Imagined calls(h100, DType::f32, 1);
  for (const std::int64_t dim : {0, 1}) calls.forward(Operation::softmax, calls.coo(), dim);
  EXPECT_TRUE(calls.gpu.names.contains("softlight_bucket_sums"));
  EXPECT_FALSE(calls.gpu.names.contains("softlight_move_digits"));
  EXPECT_FALSE(calls.gpu.names.contains("softlight_check_order"));
}

TEST_F(SparseKernels, ThoseForIdsWithHeadsDoNotSpill) {
  Imagined calls(h100, DType::f32, 8);
  calls.forward(Operation::softmax, calls.ids(DType::i64), 0);
  calls.backward(Operation::softmax_backward, calls.ids(DType::i64), false, {});
  EXPECT_TRUE(calls.gpu.names.contains("softlight_check_order"));
}

TEST_F(SparseKernels, SeededOnesDoNotSpill) {
  for (int seed = 0; seed < 6 * effort() - 5; ++seed) {
    Random random(seed);
    const cuda::DeviceInfo device = random.pick(devices);
    if (!knows(device)) continue;
    const DType type = random.pick(all_dtypes);
    Imagined calls(device, type, random.pick({1, 1, 3, 8, 32, 100}));
    const Pattern pattern = random.one_in(2) ? calls.coo() : calls.csr();
    const std::int64_t dim = random.one_in(3) ? 0 : 1;
    const bool log = random.one_in(2);
    if (random.one_in(2)) {
      calls.forward(log ? Operation::log_softmax : Operation::softmax, pattern, dim);
    } else {
      calls.backward(log ? Operation::log_softmax_backward : Operation::softmax_backward, pattern,
                     random.one_in(2), {.dim = dim});
    }
  }
}

}  // namespace
}  // namespace softlight::test
