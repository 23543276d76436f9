// Sampling, truncated softmax and top-k softmax: three tables over one kind of call.
#include "core/scores.hpp"
#include "families/families.hpp"
#include "families/selection/call.hpp"

namespace softlight {
namespace {

/// The first input and the score arrays. Here `mask` may hold bits.
consteval auto scored(std::string_view name, Gradient gradient) {
  auto fields = joined(
      std::to_array<ArrayField>({{name, Role::input, Holds::values, Extent::whole, gradient}}),
      constant_score_arrays);
  fields[place_of(fields, "mask")].holds = Holds::mask;
  for (ArrayField& field : fields) {
    if (gradient == Gradient::none) field.gradient = gradient;
  }
  return fields;
}

constexpr auto cut_arrays = std::to_array<ArrayField>({
    {"row_top_k", Role::input, Holds::integers, Extent::rows, Gradient::none, "top_k"},
    {"row_top_p", Role::input, Holds::floats, Extent::rows, Gradient::none, "top_p"},
    {"row_min_p", Role::input, Holds::floats, Extent::rows, Gradient::none, "min_p"},
});
constexpr ArrayField indices_array{"indices", Role::result, Holds::integers, Extent::whole};
constexpr ArrayField state_array{"state", Role::hidden, Holds::opaque, Extent::records};

constexpr auto sample_arrays =
    joined(scored("logits", Gradient::none), cut_arrays,
           std::to_array<ArrayField>({{"seed", Role::input, Holds::seeds, Extent::whole},
                                      indices_array,
                                      {"log_prob", Role::result, Holds::values, Extent::whole}}));
constexpr auto truncated_arrays =
    joined(scored("logits", Gradient::yes), cut_arrays,
           std::to_array<ArrayField>(
               {{"y", Role::result, Holds::values, Extent::whole, Gradient::yes}, state_array}));
constexpr auto topk_arrays =
    joined(scored("x", Gradient::yes),
           std::to_array<ArrayField>(
               {{"values", Role::result, Holds::values, Extent::whole, Gradient::yes},
                indices_array,
                {"lse", Role::result, Holds::values, Extent::whole, Gradient::yes},
                state_array}));

/// In the order of LogProb.
constexpr std::array<std::string_view, 2> log_probs{"processed", "raw"};

constexpr auto shared_options =
    joined(std::to_array<OptionField>({{"dim", Kind::axis, -1}}), score_options);
constexpr auto cut_options = std::to_array<OptionField>(
    {{"top_k", Kind::integer}, {"top_p", Kind::number}, {"min_p", Kind::number}});
constexpr auto value_options =
    std::to_array<OptionField>({{"log", Kind::flag, 0}, {"dtype", Kind::dtype, {}, dtype_choices}});
/// JAX uses 32-bit indices unless it is asked for 64 bits.
constexpr OptionField narrow_option{"i32_indices", Kind::flag, 0};

constexpr auto sample_options =
    joined(shared_options, cut_options,
           std::to_array<OptionField>({{"philox", Kind::philox, {}, {}, "seed"},
                                       {"return_log_prob", Kind::choice, {}, log_probs},
                                       narrow_option}));
constexpr auto truncated_options = joined(shared_options, cut_options, value_options);
constexpr auto topk_options = joined(shared_options, value_options,
                                     std::to_array<OptionField>({{"k", Kind::size},
                                                                 {"renormalize", Kind::flag, 0},
                                                                 {"return_lse", Kind::flag, 0},
                                                                 narrow_option}));

DType result_type(const FamilyCall& call) {
  return call.arrays[0].dtype == DType::f64 ? DType::f64 : DType::f32;
}
DType index_type(bool is_narrow) { return is_narrow ? DType::i32 : DType::i64; }

/// Adds the outputs for a gradient: those of a backward call, or a forward call's saved state.
void add_for_gradient(const FamilyCall& call, int state, Outputs& all) {
  if (call.backward) return all.add({.slot = gradient_of(0), .dtype = call.arrays[0].dtype});
  if (call.wanted.any())
    all.add({state, DType::i64, 0, call.row_axes(), false, true,
             Output::Flat{.each = selection::record_size}});
}

void read_for_gradient(const FamilyCall& call, int result, int state, SelectionArrays& arrays) {
  call.arrays.copy(result, arrays.out);
  call.arrays.copy(gradient_of(result), arrays.grad);
  call.arrays.copy(gradient_of(0), arrays.dx);
  call.arrays.copy(state, arrays.state);
  if (!arrays.state) return;
  if (arrays.state->dtype == DType::i64) arrays.state->dtype = DType::f64;
  if (call.only_checks)
    arrays.state->shape = {selection_state_size(call.arrays[0].shape, call.settings.dim())};
}

/// The cut's options are in the same places in both tables that have them.
Cut cut_of(const FamilyCall& call) {
  constexpr int option = place_of(sample_options, "top_k");
  constexpr int array = place_of(sample_arrays, "row_top_k");
  const Settings& given = call.settings;
  Cut cut{given.integer(option), given.has(option + 1) ? given.number(option + 1) : 1,
          given.number(option + 2)};
  call.arrays.copy(array, cut.row_top_k);
  call.arrays.copy(array + 1, cut.row_top_p);
  call.arrays.copy(array + 2, cut.row_min_p);
  return cut;
}

Slots inputs_of(const FamilyCall& call) {
  Slots inputs;
  for (const int slot : each_slot(call.arrays.present()))
    inputs[slot] = call.family.field(slot).role == Role::input;
  return inputs;
}

bool always(const FamilyCall& /*call*/) { return true; }

namespace sampling {

consteval int array(std::string_view name) { return place_of(sample_arrays, name); }
consteval int option(std::string_view name) { return place_of(sample_options, name); }

Outputs outputs(const FamilyCall& call) {
  Outputs all;
  const int logits = call.source();
  all.add({array("indices"), index_type(call.settings.flag(option("i32_indices"))), logits,
           call.row_axes(), false, true});
  if (call.settings.has(option("return_log_prob")))
    all.add({array("log_prob"), result_type(call), logits, call.row_axes(), false, true});
  return all;
}

void run(const FamilyCall& call, const Context& context) {
  SelectionOptions options{
      .cut = cut_of(call),
      .seed = read_seed(call, array("seed"), option("philox")),
      .log_prob = static_cast<LogProb>(call.settings.integer(option("return_log_prob")))};
  read_scores(call, options.scores);
  SelectionArrays arrays{call.arrays[0], call.arrays[array("indices")]};
  call.arrays.copy(array("log_prob"), arrays.out);
  run_selection(Selection::sample, arrays, options, context);
}

Slots saved(const FamilyCall& /*call*/) { return {}; }

/// With one seed for all rows, folding a batch would renumber the rows, and so change their draws.
bool folds(const FamilyCall& call) {
  return call.arrays.has(array("seed")) &&
         call.arrays[array("seed")].shape.size() == call.arrays[0].shape.size();
}

}  // namespace sampling

namespace truncated {

consteval int array(std::string_view name) { return place_of(truncated_arrays, name); }
consteval int option(std::string_view name) { return place_of(truncated_options, name); }

Outputs outputs(const FamilyCall& call) {
  Outputs all;
  const DType own = call.arrays[call.source()].dtype;
  if (!call.backward) all.add({array("y"), call.settings.dtype(option("dtype"), own)});
  add_for_gradient(call, array("state"), all);
  return all;
}

void run(const FamilyCall& call, const Context& context) {
  SelectionOptions options{.cut = cut_of(call), .log = call.settings.flag(option("log"))};
  read_scores(call, options.scores);
  SelectionArrays arrays{call.arrays[0]};
  read_for_gradient(call, array("y"), array("state"), arrays);
  run_selection(
      call.backward ? Selection::truncated_softmax_backward : Selection::truncated_softmax, arrays,
      options, context);
}

Slots saved(const FamilyCall& call) { return inputs_of(call).set(array("state")); }

}  // namespace truncated

namespace topk {

consteval int array(std::string_view name) { return place_of(topk_arrays, name); }
consteval int option(std::string_view name) { return place_of(topk_options, name); }

Outputs outputs(const FamilyCall& call) {
  Outputs all;
  const Settings& given = call.settings;
  const Dims& shape = call.arrays[call.source()].shape;
  check_k(given.integer(option("k")), shape[class_axis("x", shape, given.dim())]);
  if (!call.backward) {
    const DType dtype = given.dtype(option("dtype"), result_type(call));
    const auto add_winners = [&](int slot, DType own) {
      all.add({slot, own, 0, call.row_axes(), true, true, {}, given.integer(option("k"))});
    };
    add_winners(array("values"), dtype);
    add_winners(array("indices"), index_type(given.flag(option("i32_indices"))));
    if (given.flag(option("return_lse")))
      all.add({array("lse"), dtype == DType::f64 ? dtype : result_type(call), 0, call.row_axes(),
               false, true});
  }
  add_for_gradient(call, array("state"), all);
  return all;
}

void run(const FamilyCall& call, const Context& context) {
  SelectionOptions options{.log = call.settings.flag(option("log")),
                           .renormalize = call.settings.flag(option("renormalize"))};
  read_scores(call, options.scores);
  SelectionArrays arrays{call.arrays[0]};
  read_for_gradient(call, array("values"), array("state"), arrays);
  call.arrays.copy(array("indices"), arrays.indices);
  call.arrays.copy(array("lse"), arrays.lse);
  call.arrays.copy(gradient_of(array("lse")), arrays.grad_lse);
  run_selection(call.backward ? Selection::topk_softmax_backward : Selection::topk_softmax, arrays,
                options, context);
}

Slots saved(const FamilyCall& call) {
  return inputs_of(call).set(array("indices")).set(array("state"));
}

}  // namespace topk
}  // namespace

const Family sample_family{"sample",          "sample",      sample_arrays,   sample_options,
                           sampling::outputs, sampling::run, sampling::saved, sampling::folds};
const Family truncated_family{
    "truncated",        "truncated_softmax", truncated_arrays, truncated_options,
    truncated::outputs, truncated::run,      truncated::saved, always};
const Family topk_family{"topk",        "topk_softmax", topk_arrays, topk_options,
                         topk::outputs, topk::run,      topk::saved, always};

}  // namespace softlight
