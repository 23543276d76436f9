#include <cstdint>
#include <string>

#include "cuda/jit/driver.hpp"
#include "softlight/error.hpp"
#include "support/accelerator.hpp"
#include "support/mirror.hpp"
#include "support/required.hpp"

namespace softlight::test {
namespace {

using cuda::jit::BoundContext;
using cuda::jit::Result;

// A device address is a 64-bit integer, which is passed just as a pointer is.
static_assert(sizeof(void*) == sizeof(std::uint64_t));

/// initcheck takes a `cp.async` of part of a pack for a read of all 16 bytes. So under that tool,
/// the staged kernels copy the same bytes one at a time.
class InitcheckedGpu : public cuda::Gpu {
 public:
  explicit InitcheckedGpu(cuda::Gpu& real) : real_(real) {}

  [[nodiscard]] const cuda::DeviceInfo& info() const override { return real_.info(); }

  std::unique_ptr<cuda::Kernel> load(const cuda::KernelSource& source) override {
    cuda::KernelSource changed = source;
    if (source.name.ends_with("staged")) changed.text.insert(0, by_bytes);
    return real_.load(changed);
  }

 private:
  static constexpr const char* by_bytes = R"(#include "cuda/device/ptx.cuh"
namespace softlight::cuda::ptx {
SOFTLIGHT_INLINE void copy_bytes(SharedAddress to, const char* from, int bytes) {
  SOFTLIGHT_UNROLL_BY(1)
  for (int byte = 0; byte < bytes; ++byte) copy_async<1>(to + byte, from + byte);
}
}
#define copy_start_async copy_bytes
)";

  cuda::Gpu& real_;
};

/// Binds its context only while it works, so the library is called on a thread that has none.
class RealAccelerator : public Accelerator {
 public:
  cuda::Gpu& gpu() override { return under_initcheck() ? initchecked_ : gpu_; }

  Memory allocate(std::size_t size) override {
    constexpr Result out_of_memory = 2;
    const BoundContext bound(driver_, context_);
    std::byte* data = nullptr;
    const Result result = allocate_(&data, size);
    if (result == out_of_memory) {
      throw Error(ErrorKind::memory, "the GPU lacks " + std::to_string(size) + " free bytes");
    }
    driver_.check(result, "cuMemAlloc");
    return {data, [this](std::byte* address) {
              const BoundContext bound(driver_, context_);
              free_(address);
            }};
  }

  void copy(std::byte* to, const std::byte* from, std::size_t size) override {
    const BoundContext bound(driver_, context_);
    driver_.check(copy_(to, from, size), "cuMemcpy");
  }

  [[nodiscard]] bool is_real() const override { return true; }

 private:
  using Allocate = Result(std::byte**, std::size_t);
  using Free = Result(std::byte*);
  using Copy = Result(std::byte*, const std::byte*, std::size_t);

  cuda::Gpu& gpu_ = cuda::system_gpu(0);
  InitcheckedGpu initchecked_{gpu_};
  const cuda::jit::Driver& driver_ = cuda::jit::driver();
  cuda::jit::ContextHandle context_ = driver_.primary_context(driver_.device(0));
  Allocate* allocate_ = driver_.function<Allocate>("cuMemAlloc");
  Free* free_ = driver_.function<Free>("cuMemFree");
  Copy* copy_ = driver_.function<Copy>("cuMemcpy");
};

}  // namespace

std::unique_ptr<Accelerator> real_accelerator() {
  if (const std::string why = lacks_gpu(); !why.empty()) throw Error(ErrorKind::unavailable, why);
  return std::make_unique<RealAccelerator>();
}

}  // namespace softlight::test
