#include "core/scores.hpp"

namespace softlight {
namespace {

consteval int array(std::string_view name) { return 1 + place_of(score_arrays, name); }
consteval int option(std::string_view name) { return 1 + place_of(score_options, name); }

}  // namespace

void read_scores(const FamilyCall& call, Options& options) {
  const Settings& given = call.settings;
  options.dim = given.dim();
  options.scale = given.number(option("scale"));
  options.temperature = given.number(option("temperature"));
  options.causal = given.flag(option("causal"));
  options.empty = static_cast<Empty>(given.integer(option("empty")));
  options.batch_invariant = given.flag(option("batch_invariant"));
  if (given.has(option("softcap"))) options.softcap = given.number(option("softcap"));
  if (given.has(option("sink"))) options.sink = given.number(option("sink"));
  if (given.has(option("diagonal"))) options.diagonal = given.integer(option("diagonal"));
  if (given.has(option("window"))) {
    options.window = {given.integer(option("window"), 0), given.integer(option("window"), 1)};
  }

  const Views& arrays = call.arrays;
  arrays.copy(array("bias"), options.bias[0]);
  arrays.copy(array("second_bias"), options.bias[1]);
  arrays.copy(array("row_temperature"), options.row_temperature);
  arrays.copy(array("row_sink"), options.row_sink);
  arrays.copy(array("mask"), options.mask);
  arrays.copy(array("lengths"), options.lengths);
  arrays.copy(gradient_of(array("bias")), options.grad_bias[0]);
  arrays.copy(gradient_of(array("second_bias")), options.grad_bias[1]);
  arrays.copy(gradient_of(array("row_temperature")), options.grad_temperature);
  arrays.copy(gradient_of(array("row_sink")), options.grad_sink);
}

Seed read_seed(const FamilyCall& call, int slot, int option) {
  if (call.arrays.has(slot)) return ConstView(call.arrays[slot]);
  if (!call.settings.has(option)) return {};
  return Philox{static_cast<std::uint64_t>(call.settings.integer(option, 0)),
                static_cast<std::uint64_t>(call.settings.integer(option, 1))};
}

DType arithmetic_type(const FamilyCall& call, DType dtype) {
  for (int slot = 0; call.family.arrays[slot].role == Role::input; ++slot) {
    if (call.arrays.has(slot) && call.arrays[slot].dtype == DType::f64) return DType::f64;
  }
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

}  // namespace softlight
