// NVRTC builds the divergences' kernels with no warning and no spill, and they fit the device.
#include "cuda/compiling_gpu.hpp"
#include "cuda/problems.hpp"
#include "cuda/registry.hpp"
#include "families/divergence/call.hpp"
#include "softlight/prepare.hpp"
#include "support/accelerator.hpp"

namespace softlight::test {
namespace {

void compile(const cuda::DeviceInfo& device, Divergence divergence, DType dtype, const Dims& shape,
             const DivergenceOptions& options) {
  CompilingGpu gpu(device);
  cuda::Registry registry(gpu);
  const auto array = [&] { return View(placeholder(), dtype, shape); };
  const View single(placeholder(), DType::f32, {});
  const View state(placeholder(), DType::f64, {divergence_state_size(shape, options)});
  for (const DivergenceArrays& arrays :
       {DivergenceArrays{array(), array(), single, state},
        DivergenceArrays{array(), array(), {}, state, single, array(), array()}}) {
    cuda::run(DivergenceCall(divergence, arrays, options), registry, nullptr,
              Scratch::over(placeholder()));
  }
  EXPECT_TRUE(gpu.names.contains("softlight_divergence"));
}

using DivergenceKernels = NeedsNvrtc;

TEST_F(DivergenceKernels, CompileForAVocabulary) {
  compile(h100, Divergence::js, DType::bf16, {4096, 151936}, {});
  compile(devices.front(), Divergence::kl, DType::f16, {512, 50257}, {});
}

TEST_F(DivergenceKernels, CompileWithEveryOption) {
  const Dims shape{64, 19, 4096};
  const auto per_row = [](DType dtype) { return ConstView(placeholder(), dtype, {64, 4096}); };
  compile(h100, Divergence::kl, DType::f64, shape,
          {.scores = {.dim = 1,
                      .scale = 0.5,
                      .softcap = 30,
                      .bias = {ConstView(placeholder(), DType::f32, shape)},
                      .row_temperature = per_row(DType::f32),
                      .mask = ConstView(placeholder(), DType::boolean, shape),
                      .lengths = per_row(DType::i64)},
           .reverse = true,
           .row_mask = per_row(DType::boolean)});
}

}  // namespace
}  // namespace softlight::test
