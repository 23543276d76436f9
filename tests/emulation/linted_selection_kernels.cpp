// The same as linted_kernels.cpp, for the selections.
#include <initializer_list>

#include "families/selection/device/gradient.cuh"
#include "families/selection/device/router.cuh"
#include "families/selection/device/sample.cuh"
#include "families/selection/device/topk.cuh"

namespace softlight::cuda {
namespace {

using selection::Kind;

constexpr Plan with_arrays(Plan plan, std::initializer_list<ops::Operand> like_logits) {
  for (const ops::Operand operand : like_logits) {
    plan.type[operand] = Type::bf16;
    plan.packed[operand] = true;
  }
  plan.type[selection::indices] = Type::i64;
  plan.type[selection::values] = Type::f32;
  plan.type[selection::row_temperature] = Type::f32;
  plan.type[selection::mask_bits] = Type::i32;
  plan.type[ops::record] = Type::f64;
  plan.vector = 8;
  plan.threads = 64;
  return plan;
}

constexpr ops::Recipe forward{ops::Formula::logsumexp};
constexpr Plan parked = with_arrays(
    {.recipe = forward, .narrow = true, .ragged = true, .parked = 3, .cluster = 2, .members = 64},
    {ops::source});
constexpr Plan streamed = with_arrays(
    {.recipe = forward, .capped = true, .packs = 2, .members = 64}, {ops::source, ops::out});
constexpr Plan routed = with_arrays({.recipe = forward, .members = 4}, {ops::source});
constexpr Plan backward =
    with_arrays({.recipe = {ops::Formula::logsumexp_grad}, .members = 64}, {ops::source, ops::out});

constexpr SelectionWork work_of(Kind kind) {
  SelectionWork work{};
  work.by_rank = work.by_k = kind != Kind::gradient;
  work.by_p = work.by_min_p = work.renormalizes = kind < Kind::topk;
  work.wants_raw = kind == Kind::sample;
  work.winner_bits = kind == Kind::topk ? 3 : 0;
  return work;
}

using Sample = SampleKernel<parked, work_of(Kind::sample)>;
using Truncate = TruncateKernel<streamed, work_of(Kind::truncate)>;
using Topk = TopkKernel<parked, work_of(Kind::topk)>;
using Router = RouterKernel<routed, work_of(Kind::topk)>;
using Gradient = GradientKernel<backward, work_of(Kind::gradient)>;

}  // namespace

SOFTLIGHT_ENTRY(linted_sample, parked.threads, Sample::Given, Sample::run)
SOFTLIGHT_ENTRY(linted_truncate, streamed.threads, Truncate::Given, Truncate::run)
SOFTLIGHT_ENTRY(linted_topk, parked.threads, Topk::Given, Topk::run)
SOFTLIGHT_ENTRY(linted_router, routed.threads, Router::Given, Router::run)
SOFTLIGHT_ENTRY(linted_selection_gradient, backward.threads, Gradient::Given, Gradient::run)

}  // namespace softlight::cuda
