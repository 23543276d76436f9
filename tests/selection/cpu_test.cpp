// What only the CPU has: threads, streaming stores, and the caller's floating-point mode.
#ifdef __SSE2__
#include <pmmintrin.h>
#endif

#include "cpu/plan.hpp"
#include "selection/fixture.hpp"

namespace softlight::test {
namespace {

using SelectionOnCpu = SelectionTest;

constexpr std::array selections{Selection::sample, Selection::truncated_softmax,
                                Selection::topk_softmax};

/// With all the results that such a selection has.
SelectionCase full_case(Selection selection, const Values& logits, Steps steps, std::int64_t rows) {
  SelectionCase call = case_of(selection, logits, steps, rows);
  if (selection == Selection::sample) call.log_prob = LogProb::processed;
  call.with_gradient = selection != Selection::sample;
  call.with_lse = selection == Selection::topk_softmax;
  return call;
}

void expect_same(const Selected& found, const Selected& wanted) {
  EXPECT_TRUE(same_bits(found.indices, wanted.indices));
  EXPECT_TRUE(same_bits(found.out, wanted.out));
  EXPECT_TRUE(same_bits(found.lse, wanted.lse));
  EXPECT_TRUE(same_bits(found.dx, wanted.dx));
}

TEST_P(SelectionOnCpu, AnyNumberOfThreadsGivesTheSameBits) {
  const Values logits = Random(1).normal(8 * cpu::tuning::least_thread_elements, 3);
  for (const std::int64_t rows : {8, 512, 16384}) {
    for (const Selection selection : selections) {
      SelectionCase call = full_case(selection, logits, {5, 0.9}, rows);
      call.threads = 1;
      const Selected alone = compute(call);
      call.threads = 7;
      expect_same(compute(call), alone);
    }
  }
}

/// Results in place are never streamed.
TEST_P(SelectionOnCpu, StreamedResultsAreTheSameAsStoredOnes) {
  constexpr std::int64_t count = cpu::tuning::least_streamed_bytes / sizeof(double);
  const Values logits = Random(2).normal(count);
  // The forward call streams rows that lie across the lanes, and the backward call any.
  for (const auto& [shape, backward] :
       {std::pair(Shape{1, 4, count / 4}, false), std::pair(Shape{count / 512, 512, 1}, true)}) {
    SelectionCase call{
        Selection::truncated_softmax, {shape}, ScoredRows::filled(DType::f64, shape, logits), {3}};
    call.with_gradient = backward;
    const Selected streamed = compute(call);
    call.in_place = true;
    const Selected stored = compute(call);
    EXPECT_TRUE(backward ? same_bits(streamed.dx, stored.dx) : same_bits(streamed.out, stored.out));
  }
}

/// Programs that are linked with -ffast-math run in this mode.
TEST_P(SelectionOnCpu, ACallerMayFlushSubnormalNumbers) {
#ifdef __SSE2__
  Values logits(3000);
  for (std::size_t at = 1500; at < logits.size(); ++at)
    logits[at] = (static_cast<double>(at % 700) - 300) * 0x1p-140;
  for (const Selection selection : selections) {
    for (const Steps steps : {Steps{2}, Steps{1000, 0.3}, Steps{1100}}) {
      if (selection == Selection::topk_softmax && steps.top_k > max_topk) continue;
      SelectionCase call = full_case(selection, logits, steps, 2);
      call.with_gradient = false;
      const Selected usual = check(call);
      const unsigned mode = _mm_getcsr();
      constexpr unsigned flushing = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
      _mm_setcsr(mode | flushing);
      const Selected flushed = compute(call);
      EXPECT_EQ(_mm_getcsr() & flushing, flushing);
      _mm_setcsr(mode);
      expect_same(flushed, usual);
    }
  }
#else
  GTEST_SKIP() << "it sets the mode as on x86";
#endif
}

INSTANTIATE_TEST_SUITE_P(Selection, SelectionOnCpu, testing::ValuesIn(instruction_set_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace softlight::test
