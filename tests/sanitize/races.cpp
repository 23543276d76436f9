// Eight threads at once on the thread pool, on a kernel registry and in the selections. What they
// share is plain memory, so ThreadSanitizer sees any ordering that those fail to give.
#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cpu/pool.hpp"
#include "cuda/registry.hpp"
#include "softlight/selection.hpp"

namespace softlight {
namespace {

constexpr int thread_count = 8;
std::atomic<int> faults;

void expect(bool holds) {
  if (!holds) faults.fetch_add(1, std::memory_order_relaxed);
}

template <class Body>
void on_threads(int count, const Body& body) {
  std::barrier start(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      body(index);
    });
  }
}

void use_pool(int caller) {
  const auto add_one = [](void* task, std::int64_t begin, std::int64_t end) {
    std::this_thread::yield();  // so that the other threads get a share on few cores too
    for (std::int64_t index = begin; index < end; ++index) ++static_cast<int*>(task)[index];
  };
  for (int round = 0; round < 200; ++round) {
    std::vector<int> counts(1 + (round * 37 + caller) % 300, round);
    cpu::run_on_pool(2 + round % 5, std::ssize(counts), add_one, counts.data());
    for (const int count : counts) expect(count == round + 1);
    // Long enough for the pool's threads to stop spinning and sleep.
    if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// Each row has one class with nearly all the mass.
void use_selections(int caller) {
  constexpr std::int64_t rows = 256;
  const std::int64_t width = 300 + 50 * caller;
  std::vector<float> logits(rows * width);
  for (std::int64_t row = 0; row < rows; ++row) logits[row * width + row] = 100;
  const ConstView x(logits.data(), {rows, width});
  std::vector<std::int64_t> drawn(rows);
  std::vector<std::int64_t> best(rows);
  std::vector<float> values(rows);
  const Context context{.threads = 4};
  sample(x, View(drawn.data(), {rows}), {.cut = {.top_p = 0.9}, .seed = Philox{}}, context);
  topk_softmax(x, View(values.data(), {rows, 1}), View(best.data(), {rows, 1}), {}, context);
  for (std::int64_t row = 0; row < rows; ++row)
    expect(drawn[row] == row && best[row] == row && values[row] == 1);
}

class NumberedKernel : public cuda::Kernel {
 public:
  explicit NumberedKernel(int number) : number_(number) {}
  void launch(std::int64_t blocks, const void* /*arguments*/, void* /*stream*/) const override {
    expect(blocks == number_);
  }

 private:
  int number_;
};

/// The first load of every third kernel fails.
class CountingGpu : public cuda::Gpu {
 public:
  static constexpr int kernel_count = 3000;  // more than the registry has buckets

  [[nodiscard]] const cuda::DeviceInfo& info() const override { return device_; }
  std::unique_ptr<cuda::Kernel> load(const cuda::KernelSource& source) override {
    const int number = source.threads;
    if (++loads_[number] < loads_needed(number)) throw std::runtime_error("a failed load");
    std::this_thread::yield();
    return std::make_unique<NumberedKernel>(number);
  }

  void check_loads() const {
    for (int number = 0; number < kernel_count; ++number)
      expect(loads_[number] == loads_needed(number));
  }

 private:
  static int loads_needed(int number) { return number % 3 == 0 ? 2 : 1; }

  cuda::DeviceInfo device_;
  std::vector<int> loads_ = std::vector<int>(kernel_count);
};

void use_registry() {
  CountingGpu gpu;
  cuda::Registry registry(gpu);
  on_threads(thread_count, [&](int index) {
    for (int turn = 0; turn < CountingGpu::kernel_count;) {
      const int number = index % 2 == 0 ? turn : CountingGpu::kernel_count - 1 - turn;
      const auto source = [&] {
        return cuda::KernelSource{.name = {}, .text = {}, .threads = number};
      };
      try {
        registry.kernel(number, source).launch(number, nullptr, nullptr);
        ++turn;
      } catch (const std::runtime_error&) {
        expect(number % 3 == 0);
      }
    }
  });
  gpu.check_loads();
}

}  // namespace
}  // namespace softlight

int main() {
  softlight::on_threads(softlight::thread_count, softlight::use_pool);
  softlight::use_pool(0);
  softlight::on_threads(softlight::thread_count, softlight::use_selections);
  softlight::use_registry();
  std::printf("%d wrong results\n", softlight::faults.load());
  return softlight::faults == 0 ? 0 : 1;
}
