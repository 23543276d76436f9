// Streams, contexts and graphs on a real GPU, each case with a cold cache.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <latch>
#include <thread>

#include "cuda/runner.hpp"
#include "jit/extra_driver_api.hpp"
#include "jit/sandbox.hpp"
#include "softlight/softlight.hpp"
#include "support/required.hpp"

namespace softlight::test {
namespace {

/// Floats in the current context, freed when the child ends.
struct Buffer {
  explicit Buffer(const std::vector<float>& values) : bytes(values.size() * sizeof(float)) {
    cu::cuMemAlloc(&address, bytes);
    cu::cuMemcpyHtoD(address, values.data(), bytes);
    cu::cuCtxSynchronize();
  }
  explicit Buffer(std::size_t count) : Buffer(std::vector<float>(count, NAN)) {}

  [[nodiscard]] float* data() const { return reinterpret_cast<float*>(address); }
  [[nodiscard]] std::vector<float> read() const {
    std::vector<float> values(bytes / sizeof(float));
    cu::cuCtxSynchronize();
    cu::cuMemcpyDtoH(values.data(), address, bytes);
    return values;
  }

  std::uintptr_t address = 0;
  std::size_t bytes;
};

/// Rows of log 1, log 2, log 3, log 4, log 1, ...
struct Job {
  Job(std::int64_t rows, std::int64_t width)
      : shape{rows, width}, x(scores(rows * width)), y(rows * width), workspace(1 << 20) {}

  static std::vector<float> scores(std::size_t count) {
    std::vector<float> values(count);
    for (std::size_t at = 0; at < count; ++at) values[at] = std::log(1.0 + at % 4);
    return values;
  }

  void run(void* stream, const Buffer& input) const {
    softmax({input.data(), shape}, {y.data(), shape}, {},
            {.device = Device::cuda(),
             .stream = stream,
             .workspace = {.data = workspace.data(), .size = workspace.bytes}});
  }
  void run(void* stream) const { run(stream, x); }

  void expect_done() const {
    const std::vector<float> values = y.read();
    for (std::size_t at = 0; at < values.size(); ++at) {
      const double expected = (1.0 + at % 4) / (2.5 * shape[1]);
      if (!(std::abs(values[at] - expected) <= 1e-5 * expected)) {
        FAIL() << values[at] << " for " << expected << " at " << at << " of width " << shape[1];
      }
    }
  }

  Dims shape;
  Buffer x;
  Buffer y;
  Buffer workspace;
};

/// A part of a block, a cluster where the GPU has them, and more than one launch.
std::vector<Job> jobs() { return {{8, 1000}, {4, 1 << 17}, {1, 1 << 22}}; }

void* new_stream() {
  void* stream = nullptr;
  cu::cuStreamCreate(&stream, stream_non_blocking);
  return stream;
}

/// Holds a stream up until it is opened.
struct Gate {
  static void hold(void* self) {
    Gate& gate = *static_cast<Gate*>(self);
    gate.gave_up = gate.opened.wait_for(std::chrono::seconds(3)) == std::future_status::timeout;
  }
  std::promise<void> open;
  std::future<void> opened = open.get_future();
  std::atomic<bool> gave_up = false;
};

void expect_queued_behind_a_gate(const Job& job, void* stream) {
  // The input arrives behind the gate, so a kernel on any other stream would read NaN.
  const Buffer late(job.x.bytes / sizeof(float));
  job.run(stream, late);  // The driver may wait for the GPU when it loads code.
  cu::cuCtxSynchronize();
  Gate gate;
  cu::cuLaunchHostFunc(stream, Gate::hold, &gate);
  cu::cuMemcpyDtoDAsync(late.address, job.x.address, late.bytes, stream);
  job.run(stream, late);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  gate.open.set_value();
  job.expect_done();
  EXPECT_FALSE(gate.gave_up) << "the call waited for the stream";
}

class RealGpu : public Sandbox {
 protected:
  void with_gpu(const std::function<void()>& body, int processes = 1) const {
    in_children(processes, [&] {
      if (const std::string why = lacks_gpu(); !why.empty()) GTEST_SKIP() << why;
      const jit::Driver& driver = jit::driver();
      const jit::BoundContext bound(driver, driver.primary_context(driver.device(0)));
      body();
    });
  }
};

TEST_F(RealGpu, QueuesOnASideStreamWithNoSync) {
  with_gpu([] {
    void* stream = new_stream();
    for (const Job& job : jobs()) expect_queued_behind_a_gate(job, stream);
  });
}

TEST_F(RealGpu, RunsFromAThreadThatNeverTouchedCuda) {
  with_gpu([] {
    auto* const legacy = reinterpret_cast<void*>(1);
    auto* const per_thread = reinterpret_cast<void*>(2);
    for (void* stream : {static_cast<void*>(nullptr), legacy, per_thread, new_stream()}) {
      const Job job(8, 1000);
      std::async(std::launch::async, [&] {
        job.run(stream);
        EXPECT_EQ(current_context(), nullptr);
      }).get();
      job.expect_done();
    }
  });
}

TEST_F(RealGpu, EightThreadsOnEightStreamsStartCold) {
  with_gpu([] {
    constexpr int threads = 8;
    std::vector<std::vector<Job>> work;
    std::generate_n(std::back_inserter(work), threads, jobs);
    std::latch start(threads);
    std::vector<std::future<void>> running;
    running.reserve(threads);
    for (const std::vector<Job>& own : work) {
      running.push_back(std::async(std::launch::async, [&, stream = new_stream()] {
        start.arrive_and_wait();
        for (std::size_t turn = 0; turn < 60; ++turn) {
          own[(turn + (&own - work.data())) % own.size()].run(stream);
        }
      }));
    }
    for (std::future<void>& thread : running) thread.get();
    for (const std::vector<Job>& own : work) {
      for (const Job& job : own) job.expect_done();
    }
  });
}

TEST_F(RealGpu, IsCapturedInAGraph) {
  with_gpu([] {
    void* stream = new_stream();
    for (const Job& job : jobs()) {
      void* graph = nullptr;
      void* executable = nullptr;
      cu::cuStreamBeginCapture(stream, capture_mode_global);
      job.run(stream);
      cu::cuStreamEndCapture(stream, &graph);
      EXPECT_TRUE(std::isnan(job.y.read()[0])) << "it ran outside the graph";
      cu::cuGraphInstantiateWithFlags(&executable, graph, 0);
      cu::cuGraphLaunch(executable, stream);
      job.expect_done();
    }
  });
}

TEST_F(RealGpu, UsesTheStreamsContextOrTheCurrentOneAndKeepsTheCallers) {
  with_gpu([] {
    void* const primary = current_context();
    void* own = nullptr;
    cu::cuCtxCreate(&own, nullptr, 0, 0, jit::driver().device(0));
    for (const Job& job : jobs()) expect_queued_behind_a_gate(job, nullptr);
    EXPECT_EQ(current_context(), own);
    void* stream = new_stream();
    const std::vector<Job> in_own = jobs();
    {
      const jit::BoundContext bound(jit::driver(), primary);
      for (const Job& job : in_own) job.run(stream);
      EXPECT_EQ(current_context(), primary);
    }
    for (const Job& job : in_own) job.expect_done();
  });
}

TEST_F(RealGpu, FollowsEachOfASeriesOfGreenContexts) {
  with_gpu([] {
    const jit::Driver& driver = jit::driver();
    if (driver.version() < 12040) GTEST_SKIP() << "this driver has no green contexts";
    const jit::DeviceHandle device = driver.device(0);
    jit::DeviceResource all;
    cu::cuDeviceGetDevResource(device, &all, jit::resource_multiprocessors);
    // Each is destroyed before the next, which may then get its handle.
    for (const unsigned multiprocessors : {32, 8, 16}) {
      if (multiprocessors > all.multiprocessors) continue;
      jit::DeviceResource part;
      unsigned parts = 1;
      void* description = nullptr;
      void* green = nullptr;
      void* context = nullptr;
      cu::cuDevSmResourceSplitByCount(&part, &parts, &all, nullptr, 0, multiprocessors);
      cu::cuDevResourceGenerateDesc(&description, &part, 1);
      cu::cuGreenCtxCreate(&green, description, device, green_default_stream);
      driver.check(driver.cuCtxFromGreenCtx(&context, green), "cuCtxFromGreenCtx");
      const std::vector<Job> work = jobs();
      {
        const jit::BoundContext bound(driver, context);
        EXPECT_EQ(jit::system_runner(0, nullptr).device().multiprocessors, part.multiprocessors);
        for (const Job& job : work) expect_queued_behind_a_gate(job, nullptr);
      }
      cu::cuGreenCtxDestroy(green);
    }
  });
}

TEST_F(RealGpu, WorksAfterAReset) {
  with_gpu([] {
    const jit::Driver& driver = jit::driver();
    for (int life = 0; life < 3; ++life) {
      const jit::BoundContext bound(driver, driver.primary_context(driver.device(0)));
      // Kernels from before the reset, and one that is new after it.
      std::vector<Job> work = jobs();
      work.emplace_back(8, 16 << life);
      for (const Job& job : work) {
        job.run(life == 1 ? new_stream() : nullptr);
        job.expect_done();
      }
      cu::cuDevicePrimaryCtxReset(driver.device(0));  // what cudaDeviceReset does
    }
  });
}

TEST_F(RealGpu, LaunchesItsLargestClusterWithAllItsSharedMemory) {
  with_gpu([] {
    const cuda::DeviceInfo& info = cuda::system_gpu(0).info();
    if (info.max_cluster == 1) GTEST_SKIP() << "this GPU has no clusters";
    const Buffer sizes(2);
    const cuda::KernelSource source = {.name = "sizes",
                                       .text = R"(extern "C" __global__ void sizes(float* out) {
          unsigned cluster, shared;
          asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster));
          asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
          out[0] = cluster;
          out[1] = shared;
        })",
                                       .threads = 1024,
                                       .shared_bytes = info.shared_per_block,
                                       .cluster = info.max_cluster};
    cuda::system_gpu(0).load(source)->launch(info.max_cluster, &sizes.address, nullptr);
    EXPECT_EQ(sizes.read(), (std::vector<float>{static_cast<float>(info.max_cluster),
                                                static_cast<float>(info.shared_per_block)}));
  });
}

TEST_F(RealGpu, ComputesFromASharedColdCacheAndFromADamagedOne) {
  const auto compute = [] {
    const Job job(8, 1000);
    job.run(nullptr);
    job.expect_done();
  };
  with_gpu(compute, 2);
  if (IsSkipped()) return;
  ASSERT_FALSE(cache_files().empty());
  fs::resize_file(cache_files()[0], 1000);
  with_gpu(compute);
}

}  // namespace
}  // namespace softlight::test
