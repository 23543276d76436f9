// The table of softmax within the segments of a dense array.
#include "families/families.hpp"
#include "families/sparse/pattern.hpp"

namespace softlight {
namespace {

constexpr auto arrays = std::to_array<ArrayField>({
    {"values", Role::input, Holds::values, Extent::whole, Gradient::yes},
    {"offsets", Role::input, Holds::integers, Extent::shared},
    {"index", Role::input, Holds::integers, Extent::shared},
    {"groups", Role::input, Holds::opaque, Extent::shared},  // those of a prepared index
    {"y", Role::result, Holds::values, Extent::whole, Gradient::yes},
});

constexpr auto options = std::to_array<OptionField>({
    {"dim", Kind::axis, 0},
    {"num_segments", Kind::integer},
    {"log", Kind::flag, 0},
    {"scale", Kind::number, 1},
    {"temperature", Kind::number, 1},
    {"dtype", Kind::dtype, {}, dtype_choices},
});

consteval int array(std::string_view name) { return place_of(arrays, name); }
consteval int option(std::string_view name) { return place_of(options, name); }

Outputs outputs(const FamilyCall& call) {
  const int source = call.source();
  Outputs all;
  all.add({call.backward ? gradient_of(array("values")) : array("y"),
           call.settings.dtype(option("dtype"), call.arrays[source].dtype), source});
  return all;
}

Pattern pattern_of(const FamilyCall& call) {
  const Views& given = call.arrays;
  if (given.has(array("offsets"))) return Pattern::segment_offsets(given[array("offsets")]);
  if (!given.has(array("index"))) refuse("got", "neither offsets nor index; give one of them");
  Pattern pattern = Pattern::segment_ids(given[array("index")]);
  if (call.settings.has(option("num_segments"))) {
    pattern.segments = call.settings.integer(option("num_segments"));
  }
  if (given.has(array("groups")) && !call.only_checks) {
    pattern.groups = sparse::groups_in(given[array("groups")], 0);
  }
  return pattern;
}

void run_call(const FamilyCall& call, const Context& context) {
  const Settings& given = call.settings;
  const bool log = given.flag(option("log"));
  Operation operation = log ? Operation::log_softmax : Operation::softmax;
  Arrays views;
  if (call.backward) {
    operation = log ? Operation::log_softmax_backward : Operation::softmax_backward;
    call.arrays.copy(array("y"), views.y);
    call.arrays.copy(gradient_of(array("y")), views.grad);
    call.arrays.copy(gradient_of(array("values")), views.out);
  } else {
    call.arrays.copy(array("values"), views.x);
    call.arrays.copy(array("y"), views.out);
  }
  run_sparse(operation, pattern_of(call), views,
             {.dim = given.dim().list()[0],
              .scale = given.number(option("scale")),
              .temperature = given.number(option("temperature"))},
             context);
}

Slots saved(const FamilyCall& call) {
  return call.arrays.present().reset(array("values")).set(array("y"));
}

/// Examples on the same segments are one more axis of heads.
bool folds(const FamilyCall& /*call*/) { return true; }

}  // namespace

const Family segments_family{"segments", "segment_softmax", arrays, options,
                             outputs,    run_call,          saved,  folds};

}  // namespace softlight
