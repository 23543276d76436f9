// The table of `dropout_mask`.
#include "core/scores.hpp"
#include "families/families.hpp"

namespace softlight {
namespace {

constexpr auto arrays = std::to_array<ArrayField>({
    {"like", Role::input, Holds::anything, Extent::whole},
    {"seed", Role::input, Holds::seed, Extent::shared},
    {"mask", Role::result, Holds::booleans, Extent::whole},
});

constexpr auto options = std::to_array<OptionField>({
    {"dim", Kind::axes, -1},
    {"p", Kind::number, 0},
    {"philox", Kind::philox, {}, {}, "seed"},
    {"packed", Kind::flag, 0},
});

consteval int array(std::string_view name) { return place_of(arrays, name); }
consteval int option(std::string_view name) { return place_of(options, name); }

Outputs outputs(const FamilyCall& call) {
  Output mask{.slot = array("mask"), .dtype = DType::boolean, .row_major = true};
  if (call.settings.flag(option("packed"))) {
    mask.dtype = DType::u8;
    mask.flat = {.extra = 7, .divisor = 8};
  }
  Outputs all;
  all.add(mask);
  return all;
}

void run_call(const FamilyCall& call, const Context& context) {
  const Settings& given = call.settings;
  const double chance = given.number(option("p"));
  if (!(chance >= 0 && chance <= 1)) {
    refuse("p", "is " + to_string(chance) + "; it must be from 0 to 1");
  }
  const Seed seed = read_seed(call, array("seed"), option("philox"));
  if (seed.index() == 0) {
    refuse("seed", "is missing; give an integer, a pair of them or an int64 array");
  }
  dropout_mask(call.arrays[array("like")].shape, chance, seed, call.arrays[array("mask")], context);
}

Slots saved(const FamilyCall& /*call*/) { return {}; }
bool folds(const FamilyCall& /*call*/) { return false; }

}  // namespace

const Family dropout_mask_family{"dropout_mask", "dropout_mask", arrays, options,
                                 outputs,        run_call,       saved,  folds};

}  // namespace softlight
