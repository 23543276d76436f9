// Against the mock driver: which context a launch runs in, and whose limits its plan follows.
#include "cuda/jit/system_gpu.hpp"
#include "cuda/runner.hpp"
#include "jit/sandbox.hpp"
#include "softlight/loss.hpp"
#include "softlight/prepare.hpp"
#include "softlight/softlight.hpp"
#include "softlight/sparse.hpp"

namespace softlight::test {
namespace {

mock::Context green(int multiprocessors, int largest_cluster, int device = 0) {
  return {.device = device, .multiprocessors = multiprocessors, .largest_cluster = largest_cluster};
}

Context on(void* stream) {
  return {.device = Device::cuda(), .stream = stream, .workspace = {placeholder(), 1UL << 40}};
}

View array(const Dims& shape, DType dtype = DType::f32) { return {placeholder(), dtype, shape}; }

/// The whole mock GPU gives each row a cluster of 16. A repeat is one of the thread's recent calls.
void plain_call(const Context& context) {
  softmax(array({4, 1 << 17}), array({4, 1 << 17}), {}, context);
}

/// Calls whose grids or clusters depend on the limits.
void call_each_family(const Context& context) {
  plain_call(context);
  const View long_row = array({1, 1 << 24});
  softmax(long_row, long_row, {.batch_invariant = true}, context);
  run_loss(Loss::cross_entropy,
           {.logits = long_row, .target = array({1}, DType::i64), .out = array({})}, {}, context);
  constexpr std::int64_t entries = 1 << 22;
  const View values = array({entries});
  run_sparse(Operation::softmax,
             Pattern::coo(array({2, entries}, DType::i64), {1 << 14, 1 << 14}, true),
             {.x = values, .out = values}, {.dim = 0}, context);
}

std::vector<unsigned> grids(const mock::Driver& driver) {
  std::vector<unsigned> found;
  found.reserve(driver.launches.size());
  for (const mock::Launch& launch : driver.launches) found.push_back(launch.config.grid[0]);
  return found;
}

TEST_F(MockGpu, RunsDefaultStreamsInTheCurrentContextIfThatIsOnTheDevice) {
  with_mocks([](mock::Driver& driver) {
    const auto kernel = cuda::system_gpu(1).load(small_kernel());
    mock::Context* const primary = &driver.primary[1];
    mock::Context own = {.device = 1};
    mock::Context part = green(8, 0, 1);
    mock::Context elsewhere = green(8, 8, 0);
    using Pair = std::pair<mock::Context*, mock::Context*>;
    for (const auto& [callers, expected] : {Pair{nullptr, primary},
                                            {primary, primary},
                                            {&own, &own},
                                            {&part, &part},
                                            {&driver.primary[0], primary},
                                            {&elsewhere, primary}}) {
      const jit::BoundContext bound(jit::driver(), callers);
      for (const std::uintptr_t stream : {0, 1, 2}) {
        kernel->launch(1, &arguments, reinterpret_cast<void*>(stream));
        EXPECT_EQ(driver.launches.back().context, expected);
        EXPECT_EQ(driver.launches.back().by_function, expected == primary);
        EXPECT_EQ(driver.launches.back().config.stream, reinterpret_cast<void*>(stream));
        EXPECT_EQ(current_context(), callers);
      }
    }
  });
}

TEST_F(MockGpu, RunsAStreamInItsOwnContextIfThatIsOnTheDevice) {
  for (const int version : {12000, 12040, 12080, 13000}) {
    with_mocks([&](mock::Driver& driver) {
      use_mock_nvrtc(12);
      driver.version = version;
      const auto kernel = cuda::system_gpu(0).load(small_kernel());
      mock::Context own = {.device = 0};
      mock::Context part = version < 12040 ? own : green(8, 8);
      for (mock::Stream stream : {mock::Stream{&own}, {&part}, {&driver.primary[0]}}) {
        kernel->launch(1, &arguments, &stream);
        EXPECT_EQ(driver.launches.back().context, stream.context);
        EXPECT_EQ(driver.launches.back().config.stream, &stream);
        EXPECT_EQ(jit::system_runner(0, &stream).device().multiprocessors,
                  stream.context->is_green() ? 8 : 132);
      }
      part.device = 1;
      for (mock::Stream elsewhere : {mock::Stream{&driver.primary[1]}, {&part}}) {
        expect_error(ErrorKind::value, {"stream belongs to GPU 1", "GPU 0"},
                     [&] { kernel->launch(1, &arguments, &elsewhere); });
      }
      EXPECT_EQ(driver.launches.size(), 3);
      EXPECT_EQ(current_context(), nullptr);
    });
  }
}

TEST_F(MockGpu, PlansARepeatedCallForEachContextThatItComesIn) {
  with_mocks([](mock::Driver& driver) {
    mock::Context small = green(8, 4);
    mock::Context large = green(32, 12);
    const auto cluster_in = [&](mock::Context* current, mock::Context* streams) {
      const jit::BoundContext bound(jit::driver(), current);
      mock::Stream stream{streams};
      plain_call(on(streams == nullptr ? nullptr : &stream));
      return driver.launches.back().cluster[0];
    };
    for (int round = 0; round < 2; ++round) {
      EXPECT_EQ(cluster_in(nullptr, nullptr), 16);
      EXPECT_EQ(cluster_in(&small, nullptr), 4);
      EXPECT_EQ(cluster_in(nullptr, &large), 8);
      EXPECT_EQ(cluster_in(&large, &small), 4);
      EXPECT_EQ(cluster_in(&small, &driver.primary[0]), 16);
    }
    EXPECT_EQ(driver.cluster_queries, 3) << "one for each context";
    large = green(8, 4);  // a new context with the handle of an old one
    EXPECT_EQ(cluster_in(nullptr, &large), 4);
  });
}

TEST_F(MockGpu, PlansEveryFamilyForAGreenContextEvenDuringCapture) {
  with_mocks([](mock::Driver& driver) {
    call_each_family(on(nullptr));
    const std::vector<unsigned> whole = grids(driver);
    driver.launches.clear();
    driver.capturing = true;
    mock::Context part = green(8, 2);
    mock::Stream stream{&part};
    call_each_family(on(&stream));
    for (const mock::Launch& launch : driver.launches) EXPECT_EQ(launch.context, &part);
    const std::vector<unsigned> on_its_stream = grids(driver);
    EXPECT_NE(on_its_stream, whole);
    driver.launches.clear();
    const jit::BoundContext bound(jit::driver(), &part);
    call_each_family(on(nullptr));
    for (const mock::Launch& launch : driver.launches) EXPECT_EQ(launch.context, &part);
    EXPECT_EQ(grids(driver), on_its_stream);
  });
}

TEST_F(MockGpu, SizesTheWorkspaceForTheStreamsContext) {
  with_mocks([](mock::Driver&) {
    const Arrays arrays{.x = array({64, 1 << 18}), .out = array({64, 1 << 18})};
    mock::Context part = green(128, 2);
    mock::Stream stream{&part};
    Context context{.device = Device::cuda()};
    EXPECT_EQ(workspace_size(Operation::softmax, arrays, {}, context), 0);
    context.stream = &stream;
    expect_error(ErrorKind::value, {"workspace"},
                 [&] { run(Operation::softmax, arrays, {}, context); });
    context.workspace = {placeholder(), workspace_size(Operation::softmax, arrays, {}, context)};
    run(Operation::softmax, arrays, {}, context);
  });
}

TEST_F(MockGpu, WorksAfterAReset) {
  with_mocks([](mock::Driver& driver) {
    mock::Context* const primary = &driver.primary[0];
    call_each_family(on(nullptr));
    const std::vector<unsigned> before = grids(driver);
    for (mock::Context* callers :
         {static_cast<mock::Context*>(nullptr), primary, &driver.primary[1]}) {
      for (const bool restarted : {false, true}) {
        const jit::BoundContext bound(jit::driver(), callers);
        driver.reset(0);
        driver.reset(1);
        primary->destroyed = !restarted;  // as by the caller's next cudaMalloc
        driver.launches.clear();
        call_each_family(on(nullptr));
        EXPECT_EQ(grids(driver), before);
        EXPECT_EQ(driver.launches.back().context, primary);
      }
    }
    driver.reset(0);
    cuda::system_gpu(0).load(small_kernel())->launch(1, &arguments, nullptr);
    EXPECT_TRUE(driver.launches.back().by_function);
  });
}

}  // namespace
}  // namespace softlight::test
