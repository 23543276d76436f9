// NVRTC builds the selections' kernels with no warning and no spill, and they fit the device.
#include "cuda/compiling_gpu.hpp"
#include "cuda/problems.hpp"
#include "cuda/registry.hpp"
#include "families/selection/call.hpp"
#include "softlight/prepare.hpp"
#include "support/accelerator.hpp"

namespace softlight::test {
namespace {

View imaginary(DType dtype, const Dims& shape) { return {placeholder(), dtype, shape}; }

void compile(const std::string& kernel, const cuda::DeviceInfo& device, Selection selection,
             const SelectionArrays& arrays, const SelectionOptions& options = {}) {
  CompilingGpu gpu(device);
  cuda::Registry registry(gpu);
  cuda::run(SelectionCall(selection, arrays, options), registry, nullptr);
  EXPECT_EQ(gpu.names, std::set{"softlight_selection_" + kernel});
}

View state_for(const Dims& shape) { return imaginary(DType::f64, {selection_state_size(shape)}); }

SelectionArrays topk_arrays(DType dtype, const Dims& shape, std::int64_t k) {
  return {imaginary(dtype, shape), imaginary(DType::i64, {shape[0], k}),
          imaginary(DType::f32, {shape[0], k})};
}

Options every_score_option(const Dims& shape) {
  return {.scale = 0.5,
          .softcap = 30,
          .bias = {imaginary(DType::f32, shape)},
          .row_temperature = imaginary(DType::f32, {shape[0]}),
          .mask = imaginary(DType::i32, {shape[0], (shape[1] + 31) / 32}),
          .lengths = imaginary(DType::i64, {shape[0]})};
}

Cut every_step(std::int64_t rows) {
  return {.row_top_k = imaginary(DType::i32, {rows}),
          .row_top_p = imaginary(DType::f32, {rows}),
          .row_min_p = imaginary(DType::f32, {rows})};
}

const cuda::DeviceInfo& oldest = devices.front();

using SelectionKernels = NeedsNvrtc;

TEST_F(SelectionKernels, Sample) {
  const View indices = imaginary(DType::i64, {64});
  compile("sample", oldest, Selection::sample, {imaginary(DType::f16, {64, 50257}), indices},
          {.seed = Philox{}});
  const Dims shape{64, 151936};
  compile("sample", h100, Selection::sample,
          {imaginary(DType::bf16, shape), indices, imaginary(DType::f32, {64})},
          {.scores = every_score_option(shape),
           .cut = every_step(64),
           .seed = ConstView(imaginary(DType::i64, {64, 2})),
           .log_prob = LogProb::raw});
}

TEST_F(SelectionKernels, TruncatedSoftmax) {
  const Dims shape{512, 32000};
  const View wide = imaginary(DType::f64, shape);
  compile("sample", oldest, Selection::truncated_softmax,
          {.logits = wide, .out = wide, .state = state_for(shape)},
          {.scores = every_score_option(shape), .cut = every_step(512), .log = true});
}

TEST_F(SelectionKernels, TopkSoftmax) {
  compile("topk", h100, Selection::topk_softmax, topk_arrays(DType::bf16, {256, 128256}, 20));
  const Dims shape{256, 50257};
  SelectionArrays arrays = topk_arrays(DType::f32, shape, max_topk);
  arrays.lse = imaginary(DType::f32, {256});
  arrays.state = state_for(shape);
  compile("topk", oldest, Selection::topk_softmax, arrays,
          {.scores = every_score_option(shape), .log = true, .renormalize = true});
}

TEST_F(SelectionKernels, Router) {
  const Dims shape{16384, 256};
  compile("router", oldest, Selection::topk_softmax, topk_arrays(DType::f16, shape, 2));
  SelectionArrays arrays = topk_arrays(DType::f32, shape, 8);
  arrays.lse = imaginary(DType::f32, {16384});
  arrays.state = state_for(shape);
  compile("router", h100, Selection::topk_softmax, arrays,
          {.scores = every_score_option(shape), .log = true, .renormalize = true});
}

TEST_F(SelectionKernels, Gradient) {
  const Dims shape{512, 32000};
  const auto each = [&] { return imaginary(DType::f16, shape); };
  SelectionArrays arrays{.logits = each(), .state = state_for(shape), .grad = each(), .dx = each()};
  compile("gradient", oldest, Selection::truncated_softmax_backward, arrays);
  arrays.indices = imaginary(DType::i64, {512, 8});
  arrays.grad = imaginary(DType::f32, {512, 8});
  arrays.grad_lse = imaginary(DType::f32, {512});
  compile("gradient", h100, Selection::topk_softmax_backward, arrays,
          {.scores = every_score_option(shape), .renormalize = true});
}

}  // namespace
}  // namespace softlight::test
