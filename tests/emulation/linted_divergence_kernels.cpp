// The same as linted_kernels.cpp, for the divergences and the multipass schedule.
#include <initializer_list>

#include "families/divergence/device/kernel.cuh"

namespace softlight::cuda {
namespace {

constexpr Plan with_both_gradients(Plan plan) {
  for (const ops::Operand operand : {ops::source, ops::grad, ops::out, ops::side}) {
    plan.type[operand] = Type::bf16;
    plan.packed[operand] = true;
  }
  plan.type[ops::grad_lse] = Type::f32;
  plan.type[ops::row_mask] = Type::byte;
  plan.vector = 8;
  plan.members = plan.threads = 64;
  return plan;
}

constexpr Plan parked = with_both_gradients({.recipe = {ops::Formula::logsumexp_grad},
                                             .scaled = true,
                                             .ragged = true,
                                             .parked = 3,
                                             .cluster = 2});

constexpr Plan finish = [] {
  Plan plan = with_both_gradients(
      {.recipe = {.formula = ops::Formula::logsumexp_grad, .stage = ops::Stage::finish},
       .capped = true,
       .packs = 2});
  plan.type[ops::record] = Type::f64;
  plan.type[ops::bias] = Type::f32;
  plan.type[ops::mask] = Type::byte;
  return plan;
}();

using Parked =
    DivergenceKernel<parked, DivergenceWork{ops::DivergenceKind::js, true, true, true, false}>;
using Finish =
    DivergenceKernel<finish, DivergenceWork{ops::DivergenceKind::kl, false, false, false, true}>;

}  // namespace

SOFTLIGHT_ENTRY(linted_parked_divergence, parked.threads, Parked::Given, Parked::run)
SOFTLIGHT_ENTRY(linted_finish_divergence, finish.threads, Finish::Given, Finish::run)

}  // namespace softlight::cuda
