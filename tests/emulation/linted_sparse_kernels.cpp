// The same as linted_kernels.cpp, for the headers in src/families/sparse/device.
#include "families/sparse/device/lookup.cuh"
#include "families/sparse/device/offsets.cuh"
#include "families/sparse/device/order.cuh"
#include "families/sparse/device/pieces.cuh"
#include "families/sparse/device/radix.cuh"
#include "families/sparse/device/scatter.cuh"
#include "families/sparse/device/segments.cuh"

namespace softlight::cuda::segmented {
namespace {

constexpr Plan forward(Step step) {
  return {.step = step,
          .recipe = {ops::Formula::log_softmax},
          .type = {Type::bf16, Type::absent, Type::f32},
          .key = Type::i64,
          .width = 3,
          .run = 4,
          .words = 2};
}

constexpr Plan backward(Step step) {
  return {.step = step,
          .recipe = {ops::Formula::softmax_grad_from_y},
          .real = Type::f64,
          .type = {Type::f64, Type::f16, Type::f64},
          .key = step == Step::segments ? Type::absent : Type::i32,
          .order = Type::i32,
          .run = 3,
          .words = 3};
}

constexpr Plan one_lane(Step step) {
  Plan plan = forward(step);
  plan.width = 1;
  return plan;
}

}  // namespace

#define SOFTLIGHT_LINT(direction, step, Arguments)                            \
  SOFTLIGHT_ENTRY(linted_##direction##_##step, radix, Conditional<Arguments>, \
                  in_turn<step<direction(Step::step)>>)  // NOLINT(bugprone-macro-parentheses)

SOFTLIGHT_LINT(forward, clear, ClearArguments)
SOFTLIGHT_LINT(forward, mark_offsets, OffsetArguments)
SOFTLIGHT_LINT(forward, check_order, OrderArguments)
SOFTLIGHT_LINT(forward, segments, SegmentArguments)
SOFTLIGHT_LINT(backward, segments, SegmentArguments)
SOFTLIGHT_LINT(forward, merge_carries, MergeArguments)
SOFTLIGHT_LINT(backward, finish_carries, FinishArguments)
SOFTLIGHT_LINT(forward, scatter, ScatterArguments)
SOFTLIGHT_LINT(backward, scatter, ScatterArguments)
SOFTLIGHT_LINT(one_lane, count_buckets, BucketArguments)
SOFTLIGHT_LINT(one_lane, fill_buckets, BucketArguments)
SOFTLIGHT_LINT(one_lane, bucket_peaks, BucketArguments)
SOFTLIGHT_LINT(one_lane, bucket_sums, BucketArguments)
SOFTLIGHT_LINT(backward, pack_keys, PackArguments)
SOFTLIGHT_LINT(backward, count_digits, DigitArguments)
SOFTLIGHT_LINT(backward, scan_rows, ScanArguments)
SOFTLIGHT_LINT(backward, move_digits, DigitArguments)
SOFTLIGHT_LINT(backward, mark_groups, MarkArguments)
SOFTLIGHT_LINT(backward, count_groups, ListArguments)
SOFTLIGHT_LINT(backward, list_groups, ListArguments)
SOFTLIGHT_LINT(backward, match, MatchArguments)
SOFTLIGHT_LINT(backward, gather, GatherArguments)

}  // namespace softlight::cuda::segmented
