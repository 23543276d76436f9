// One kernel of each kind, so that the compiler's warnings and the linter reach the device headers.
#include "cuda/device/kernel.cuh"

namespace softlight::cuda {
namespace {

struct Typed {
  ops::Operand operand;
  Type type;
};

template <int count>
constexpr Plan with(Plan plan, const Typed (&operands)[count]) {
  for (const auto& [operand, type] : operands) plan.type[operand] = type;
  return plan;
}

constexpr Plan resident =
    with({.recipe = {ops::Formula::log_softmax, true},
          .packed = {true, false, true},
          .scaled = true,
          .ragged = true,
          .vector = 8,
          .packs = 2,
          .parked = 1,
          .cluster = 2,
          .members = 64,
          .threads = 64},
         {{ops::source, Type::bf16}, {ops::out, Type::bf16}, {ops::lse, Type::f32}});

constexpr Plan turning = with({.recipe = {ops::Formula::softmax_grad_from_x, false, true, true},
                               .packed = {true, true, true, true, false, true, false, true, true},
                               .capped = true,
                               .chained = true,
                               .sinks = true,
                               .dropout = ops::Dropout::drawn_from_array,
                               .turning = true,
                               .vector = 8},
                              {{ops::source, Type::f16},
                               {ops::grad, Type::f16},
                               {ops::out, Type::f16},
                               {ops::side, Type::f32},
                               {ops::bias, Type::f32},
                               {ops::mask, Type::byte},
                               {ops::keep, Type::counter},
                               {ops::temperature, Type::f32},
                               {ops::lengths, Type::i32},
                               {ops::query, Type::counter},
                               {ops::grad_sink, Type::f32},
                               {ops::grad_temperature, Type::f32}});

constexpr Plan staged =
    with({.recipe = {ops::Formula::softmax},
          .packed = {true, true, true},
          .staging = {Staging::rows, Staging::none, Staging::flat, Staging::positions},
          .narrow = true,
          .dropout = ops::Dropout::bit_mask,
          .accumulate = true,
          .schedule = Schedule::staged},
         {{ops::source, Type::f16},
          {ops::out, Type::f32},
          {ops::side, Type::f16},
          {ops::keep, Type::counter}});

constexpr Plan split_columns = with({.recipe = {ops::Formula::softmax_grad_from_y},
                                     .real = Type::f64,
                                     .packed = {true, false, true},
                                     .row_axes = 2,
                                     .schedule = Schedule::columns,
                                     .split = true,
                                     .vector = 2,
                                     .across = 4,
                                     .members = 16,
                                     .threads = 64},
                                    {{ops::source, Type::f64},
                                     {ops::grad, Type::f64},
                                     {ops::out, Type::f64},
                                     {ops::lengths, Type::i64}});

constexpr Plan loss(ops::Formula formula, ops::Stage stage, bool ends_rows) {
  return with({.recipe = {.formula = formula,
                          .stage = stage,
                          .smooth = true,
                          .cross_entropy = ends_rows,
                          .ends_rows = ends_rows},
               .packed = {true, false, true},
               .vector = 4,
               .members = 64,
               .threads = 64},
              {{ops::source, Type::f32},
               {ops::out, Type::f32},
               {ops::record, Type::f64},
               {ops::classes, Type::i64},
               {ops::row_mask, Type::byte},
               {ops::row_loss, Type::f32},
               {ops::target_weight, Type::f32},
               {ops::reduction, Type::f64}});
}

constexpr Plan mean_loss = loss(ops::Formula::loss, ops::Stage::partial, true);
constexpr Plan few_classes = loss(ops::Formula::loss_grad, ops::Stage::whole, true);
constexpr Plan many_picks = loss(ops::Formula::loss_grad, ops::Stage::finish, false);

}  // namespace

SOFTLIGHT_KERNEL(linted_resident, resident)
SOFTLIGHT_KERNEL(linted_turning, turning)
SOFTLIGHT_KERNEL(linted_staged, staged)
SOFTLIGHT_KERNEL(linted_split_columns, split_columns)
SOFTLIGHT_KERNEL(linted_mean_loss, mean_loss)
SOFTLIGHT_KERNEL(linted_few_classes, few_classes)
SOFTLIGHT_KERNEL(linted_many_picks, many_picks)

}  // namespace softlight::cuda
