// The table of cross-entropy and log-probabilities.
#include "core/scores.hpp"
#include "families/families.hpp"
#include "families/loss/checks.hpp"

namespace softlight {
namespace {

/// In the order of Loss.
constexpr std::array<std::string_view, 2> operations{"cross_entropy", "log_probs"};

constexpr auto arrays =
    joined(std::to_array<ArrayField>(
               {{"logits", Role::input, Holds::values, Extent::whole, Gradient::yes}}),
           score_arrays,
           std::to_array<ArrayField>({
               {"target", Role::input, Holds::target, Extent::whole, Gradient::by_front_end},
               {"index", Role::input, Holds::integers, Extent::whole},
               {"weight", Role::input, Holds::floats, Extent::shared, Gradient::refused},
               {"row_mask", Role::input, Holds::booleans, Extent::rows},
               {"loss", Role::result, Holds::values, Extent::whole, Gradient::yes},
               {"entropy", Role::result, Holds::values, Extent::whole, Gradient::yes},
               {"lse", Role::result, Holds::values, Extent::whole, Gradient::yes},
               // Held as integers, since PyTorch's checks would report the NaN markers in it as
               // errors.
               {"state", Role::hidden, Holds::opaque, Extent::records},
           }));

constexpr auto options =
    joined(std::to_array<OptionField>({{"dim", Kind::axis, -1}}), score_options,
           std::to_array<OptionField>({
               {"operation", Kind::choice, 0, operations},
               {"ignore_index", Kind::integer, -100},
               {"reduction", Kind::choice, 0, reduction_choices},
               {"label_smoothing", Kind::number, 0},
               {"z_loss", Kind::number, 0},
               {"return_entropy", Kind::flag, 0, {}, "entropy"},
               {"return_lse", Kind::flag, 0},
               {"inplace_backward", Kind::flag, 0},
               {"row_major_gradient", Kind::flag, 0},  // as ATen lays it out
               // A graph that serves any number of classes needs the largest state.
               {"any_width", Kind::flag, 0},
               // With this flag, a backward call of cross-entropy needs no state, and also writes
               // the loss.
               {"with_loss", Kind::flag, 0},
           }));

consteval int array(std::string_view name) { return place_of(arrays, name); }
consteval int option(std::string_view name) { return place_of(options, name); }

/// The call as the C++ API takes it.
struct Arguments {
  explicit Arguments(const FamilyCall& call)
      : loss(static_cast<Loss>(call.settings.integer(option("operation")) +
                               (call.backward ? operations.size() : 0))) {
    const Settings& given = call.settings;
    if (call.backward && given.flag(option("with_loss"))) loss = Loss::cross_entropy_with_gradient;
    read_scores(call, options.scores);
    options.ignore_index = given.integer(option("ignore_index"));
    options.reduction = static_cast<Reduction>(given.integer(option("reduction")));
    options.label_smoothing = given.number(option("label_smoothing"));
    options.z_loss = given.number(option("z_loss"));
    options.entropy = given.flag(option("return_entropy")) ||
                      (!is_cross_entropy(loss) && !call.arrays.has(array("index")));
    options.shard = call.shard;

    const Views& views = call.arrays;
    views.copy(array("logits"), arrays.logits);
    views.copy(array("target"), arrays.target);
    views.copy(array("index"), arrays.target);
    views.copy(array("weight"), options.weight);
    views.copy(array("row_mask"), options.row_mask);
    views.copy(array("loss"), arrays.out);
    views.copy(array("entropy"), arrays.entropy);
    views.copy(array("lse"), options.scores.lse);
    views.copy(array("state"), arrays.state);
    views.copy(gradient_of(array("logits")), arrays.dx);
    views.copy(gradient_of(array("loss")), arrays.grad);
    views.copy(gradient_of(array("entropy")), arrays.grad_entropy);
    views.copy(gradient_of(array("lse")), options.scores.grad_lse);
    if (!arrays.state) return;
    if (arrays.state->dtype == DType::i64) arrays.state->dtype = DType::f64;
    if (call.only_checks) arrays.state->shape = {loss_state_size(loss, arrays, options)};
  }

  Loss loss;
  LossArrays arrays;
  LossOptions options;
};

void check_cross_entropy(const FamilyCall& call) {
  const int rank = call.arrays[array("logits")].shape.size();
  // `dim` has no safe default: PyTorch would take the second axis, and a language model the last.
  if (rank > 2 && !call.settings.has(option("dim"))) {
    refuse("dim", "is missing, and logits has " + std::to_string(rank) +
                      " axes; name the axis of the classes: dim=-1 for a language model, dim=1 as "
                      "in PyTorch");
  }
  if (call.arrays.has(array("target"))) return;
  throw Error(ErrorKind::type, "target is None; it must hold classes or probabilities");
}

Outputs outputs(const FamilyCall& call) {
  Outputs all;
  const int logits = call.source();
  const DType dtype = call.arrays[logits].dtype;
  const auto add = [&](int slot, int like, AxisSet without) {
    all.add({slot, dtype == DType::f64 ? dtype : DType::f32, like, without, false, true});
  };
  if (call.backward) {
    if (call.settings.flag(option("with_loss"))) add(array("loss"), logits, call.row_axes());
    const bool row_major = call.settings.flag(option("row_major_gradient"));
    all.add({.slot = gradient_of(logits), .dtype = dtype, .row_major = row_major});
    call.add_gradients(all);
    return all;
  }
  const Arguments given(call);
  const bool has_target = is_cross_entropy(given.loss);
  if (has_target) check_cross_entropy(call);
  const LossRecord record(given.loss, given.arrays, given.options);
  const AxisSet classes = AxisSet().set(record.axis);
  if (has_target) {
    add(array("loss"), logits, given.options.reduction == Reduction::none ? classes : ~AxisSet());
  } else if (given.arrays.target) {
    add(array("loss"), array("index"), {});
  }
  if (given.options.entropy) add(array("entropy"), logits, classes);
  if (call.settings.flag(option("return_lse"))) add(array("lse"), logits, classes);
  if (call.wanted.none()) return all;

  Output::Flat numbers{.each = record.size - record.picks, .extra = record.bare_size()};
  // An index with an axis for the classes may have any number of picks: its size may be a symbol.
  const bool may_have_several =
      !has_target && given.arrays.target &&
      given.arrays.target->shape.size() == call.arrays[logits].shape.size();
  if (!given.options.shard && !may_have_several && !call.settings.flag(option("any_width"))) {
    numbers.least_removed = LossRecord::least_recorded_classes;
  }
  if (record.picks > 0) numbers.plus = has_target ? array("target") : array("index");
  all.add({array("state"), DType::i64, logits, classes, false, true, numbers});
  return all;
}

void run_call(const FamilyCall& call, const Context& context) {
  const Arguments given(call);
  run_loss(given.loss, given.arrays, given.options, context);
}

std::optional<std::int64_t> exchanged(const FamilyCall& call) {
  if (call.backward) return std::nullopt;
  const Arguments given(call);
  return loss_state_size(given.loss, given.arrays, given.options);
}

Slots saved(const FamilyCall& call) {
  return (call.arrays.present() & Slots((1U << array("loss")) - 1)).set(array("state"));
}

bool folds(const FamilyCall& call) {
  const Arguments given(call);
  return !is_cross_entropy(given.loss) || given.options.reduction == Reduction::none;
}

}  // namespace

const Family loss_family{"loss",   "loss", arrays, options,  outputs,
                         run_call, saved,  folds,  exchanged};

}  // namespace softlight
