#include <cstdint>
#include <string>

#include "cuda/jit/driver.hpp"
#include "softlight/error.hpp"
#include "support/accelerator.hpp"
#include "support/required.hpp"

namespace softlight::test {
namespace {

using cuda::jit::BoundContext;
using cuda::jit::Result;

// A device address is a 64-bit integer, which is passed just as a pointer is.
static_assert(sizeof(void*) == sizeof(std::uint64_t));

/// It binds its context only while it works, so the library meets a thread that has none.
class RealAccelerator : public Accelerator {
 public:
  cuda::Gpu& gpu() override { return gpu_; }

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
