// The table of the KL and Jensen-Shannon divergences.
#include "core/scores.hpp"
#include "families/divergence/call.hpp"
#include "families/families.hpp"

namespace softlight {
namespace {

/// In the order of Divergence.
constexpr std::array<std::string_view, 2> operations{"kl", "js"};

constexpr auto arrays =
    joined(std::to_array<ArrayField>(
               {{"logits", Role::input, Holds::values, Extent::whole, Gradient::yes}}),
           constant_score_arrays,
           std::to_array<ArrayField>({
               {"target_logits", Role::input, Holds::values, Extent::whole, Gradient::yes},
               {"row_mask", Role::input, Holds::booleans, Extent::rows},
               {"loss", Role::result, Holds::values, Extent::whole, Gradient::yes},
               {"state", Role::hidden, Holds::opaque, Extent::records},
           }));

/// Options that the loss family has too mean the same here.
constexpr auto options =
    joined(std::to_array<OptionField>({{"dim", Kind::axis, -1}}), score_options,
           std::to_array<OptionField>({
               {"operation", Kind::choice, 0, operations},
               {"reverse", Kind::flag, 0},
               {"beta", Kind::number, 0.5},
               {"reduction", Kind::choice, 0, reduction_choices},
               // Here `scale` and `softcap` are the student's alone.
               {"target_scale", Kind::number, 1},
               {"target_softcap", Kind::number},
               {"inplace_backward", Kind::flag, 0},
               {"any_width", Kind::flag, 0},
               {"with_loss", Kind::flag, 0},
           }));

consteval int array(std::string_view name) { return place_of(arrays, name); }
consteval int option(std::string_view name) { return place_of(options, name); }

Reduction reduction_of(const FamilyCall& call) {
  return static_cast<Reduction>(call.settings.integer(option("reduction")));
}

Outputs outputs(const FamilyCall& call) {
  Outputs all;
  const int logits = call.source();
  if (!call.arrays.has(array("target_logits"))) {
    throw Error(ErrorKind::type, "target_logits is None; it must be an array like logits");
  }
  const AxisSet classes = call.row_axes();
  if (!call.backward || call.settings.flag(option("with_loss"))) {
    const bool is_wide = call.arrays[logits].dtype == DType::f64 ||
                         call.arrays[array("target_logits")].dtype == DType::f64;
    const AxisSet without = reduction_of(call) == Reduction::none ? classes : ~AxisSet();
    all.add({array("loss"), is_wide ? DType::f64 : DType::f32, logits, without, false, true});
  }
  if (call.backward) {
    all.add({.slot = gradient_of(logits), .dtype = call.arrays[logits].dtype});
    call.add_gradients(all);
  } else if (call.wanted.any()) {
    const Output::Flat numbers{
        .each = ops::DivergenceRecord<double>::size,
        .extra = reduction_of(call) == Reduction::mean ? 1 : 0,
        .least_removed = call.settings.flag(option("any_width")) ? 0 : least_recorded_classes};
    all.add({array("state"), DType::i64, logits, classes, false, true, numbers});
  }
  return all;
}

void run_call(const FamilyCall& call, const Context& context) {
  const Settings& given = call.settings;
  DivergenceOptions chosen{.target = TargetScores{given.number(option("target_scale"))},
                           .reverse = given.flag(option("reverse")),
                           .beta = given.number(option("beta")),
                           .reduction = reduction_of(call)};
  read_scores(call, chosen.scores);
  if (given.has(option("target_softcap")))
    chosen.target->softcap = given.number(option("target_softcap"));

  const Views& views = call.arrays;
  DivergenceArrays own;
  views.copy(array("row_mask"), chosen.row_mask);
  views.copy(array("logits"), own.logits);
  views.copy(array("target_logits"), own.target_logits);
  views.copy(array("loss"), own.out);
  views.copy(array("state"), own.state);
  views.copy(gradient_of(array("loss")), own.grad);
  views.copy(gradient_of(array("logits")), own.dx);
  views.copy(gradient_of(array("target_logits")), own.target_dx);
  if (own.state) {
    own.state->dtype = own.state->dtype == DType::i64 ? DType::f64 : own.state->dtype;
    if (call.only_checks) own.state->shape = {divergence_state_size(views[0].shape, chosen)};
  }
  run_divergence(static_cast<Divergence>(given.integer(option("operation"))), own, chosen, context);
}

Slots saved(const FamilyCall& call) {
  return (call.arrays.present() & Slots((1U << array("loss")) - 1)).set(array("state"));
}

bool folds(const FamilyCall& call) { return reduction_of(call) == Reduction::none; }

}  // namespace

const Family divergence_family{"divergence", "divergence", arrays, options,
                               outputs,      run_call,     saved,  folds};

}  // namespace softlight
