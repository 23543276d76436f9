// The table of softmax, softmin, log-softmax and logsumexp of dense arrays.
#include "core/scores.hpp"
#include "families/families.hpp"

namespace softlight {
namespace {

/// In the order of Operation.
constexpr std::array<std::string_view, 4> operations{"softmax", "softmin", "log_softmax",
                                                     "logsumexp"};

constexpr auto arrays = joined(
    std::to_array<ArrayField>({{"x", Role::input, Holds::values, Extent::whole, Gradient::yes}}),
    score_arrays,
    std::to_array<ArrayField>({
        {"seed", Role::input, Holds::seed, Extent::broadcast},
        {"y", Role::result, Holds::values, Extent::whole, Gradient::required},
        {"lse", Role::result, Holds::values, Extent::rows, Gradient::yes},
        {"undropped", Role::result, Holds::values, Extent::whole, Gradient::own_call},
        {"sink_probability", Role::hidden, Holds::floats, Extent::rows},
    }));

constexpr auto options =
    joined(std::to_array<OptionField>({{"dim", Kind::axes, -1}}), score_options,
           std::to_array<OptionField>({
               {"operation", Kind::choice, 0, operations},
               {"dropout", Kind::number, 0},
               {"philox", Kind::philox, {}, {}, "seed"},
               {"dtype", Kind::dtype, {}, dtype_choices},
               {"accumulate", Kind::flag, 0},
               {"keepdim", Kind::flag, 0},
               {"return_lse", Kind::flag, 0},
               {"return_undropped", Kind::flag, 0},
           }));

consteval int array(std::string_view name) { return place_of(arrays, name); }
consteval int option(std::string_view name) { return place_of(options, name); }

Operation forward_operation(const FamilyCall& call) {
  return static_cast<Operation>(call.settings.integer(option("operation")));
}

bool drops(const FamilyCall& call) { return call.settings.number(option("dropout")) != 0; }

/// Whether the gradient needs x, because the results are not enough. Beside a sink, a row of
/// logarithms may all round to -inf, and would look like an empty row.
bool needs_x(const FamilyCall& call) {
  const Settings& given = call.settings;
  const Operation operation = forward_operation(call);
  const bool has_sink = given.has(option("sink")) || call.arrays.has(array("row_sink"));
  return operation == Operation::logsumexp || given.has(option("softcap")) ||
         (drops(call) && !given.flag(option("return_undropped"))) ||
         (operation == Operation::log_softmax && has_sink);
}

void check_saved(const FamilyCall& call) {
  const bool has_y = call.arrays.has(array("y"));
  const bool has_x = call.arrays.has(array("x"));
  if (call.arrays.has(array("undropped"))) {
    if (!has_y && !has_x) return;
    refuse("got", std::string("undropped and ") + (has_y ? "y" : "x") + "; give only one of them");
  }
  if (has_y == has_x) {
    refuse("got", std::string(has_y ? "y and x" : "neither y nor x") +
                      "; give either the forward call's output or its input");
  }
  if (has_y && drops(call)) {
    refuse("y", "was given with dropout, which has erased part of it; give x or undropped");
  }
}

/// The type of the first output, which the caller may have given.
DType result_type(const FamilyCall& call, int slot, DType otherwise) {
  const Settings& given = call.settings;
  if (!call.arrays.has(slot)) {
    if (!given.flag(option("accumulate"))) return given.dtype(option("dtype"), otherwise);
    refuse("accumulate", "is set, but out is None; give the array to add to");
  }
  const DType held = call.arrays[slot].dtype;
  const DType named = given.dtype(option("dtype"), held);
  if (named == held) return held;
  throw Error(ErrorKind::type, std::string("dtype is ") + name_of(named) + " but out holds " +
                                   name_of(held) + "; they must agree");
}

Outputs outputs(const FamilyCall& call) {
  Outputs all;
  if (call.backward) check_saved(call);
  const int source = call.source();
  const int first = call.backward ? gradient_of(array("x")) : array("y");
  const DType dtype = result_type(call, first, call.arrays[source].dtype);
  const Settings& given = call.settings;
  if (!call.backward && forward_operation(call) == Operation::logsumexp) {
    all.add({array("lse"), dtype, source, call.row_axes(), given.flag(option("keepdim"))});
    return all;
  }
  all.add({first, dtype, source});
  if (call.backward) {
    call.add_gradients(all);
    return all;
  }
  if (given.flag(option("return_lse"))) {
    const bool wide = call.arrays[source].dtype == DType::f64 || dtype == DType::f64;
    all.add({array("lse"), wide ? DType::f64 : DType::f32, source, call.row_axes()});
  }
  if (given.flag(option("return_undropped"))) all.add({array("undropped"), dtype, source});
  if (call.wanted[array("row_sink")] && !needs_x(call)) {
    all.add({array("sink_probability"), arithmetic_type(call, dtype), source, call.row_axes()});
  }
  return all;
}

/// The call as the C++ API takes it.
struct Arguments {
  explicit Arguments(const FamilyCall& call) : operation(forward_operation(call)) {
    const Settings& given = call.settings;
    read_scores(call, options);
    options.accumulate = given.flag(option("accumulate"));
    options.dropout = given.number(option("dropout"));
    options.seed = read_seed(call, array("seed"), option("philox"));
    call.arrays.copy(array("x"), arrays.x);
    call.backward ? read_backward(call.arrays) : read_forward(call.arrays);
  }

  void read_forward(const Views& given) {
    given.copy(array("y"), arrays.out);
    given.copy(array("lse"), operation == Operation::logsumexp ? arrays.out : options.lse);
    given.copy(array("undropped"), options.undropped);
    given.copy(array("sink_probability"), options.sink_probability);
  }

  void read_backward(const Views& given) {
    given.copy(array("y"), arrays.y);
    given.copy(array("undropped"), arrays.y);
    given.copy(array("sink_probability"), options.saved_sink_probability);
    given.copy(gradient_of(array("x")), arrays.out);
    given.copy(gradient_of(array("y")), arrays.grad);
    given.copy(gradient_of(array("undropped")), arrays.grad);
    given.copy(gradient_of(array("lse")),
               operation == Operation::logsumexp ? arrays.grad : options.grad_lse);
    if (given.has(gradient_of(array("undropped")))) options.dropout = 0;
    // y already includes the biases, so a bias given here may be a placeholder with no values.
    if (arrays.y && options.grad_bias[0]) options.bias[0].reset();
    if (arrays.y && options.grad_bias[1]) options.bias[1].reset();
    operation = static_cast<Operation>(static_cast<int>(operation) + operations.size());
  }

  Operation operation;
  Arrays arrays;
  Options options;
};

void run_call(const FamilyCall& call, const Context& context) {
  const Arguments given(call);
  if (!call.shard) return run(given.operation, given.arrays, given.options, context);
  run_sharded(given.operation, given.arrays, given.options, *call.shard, context);
}

std::optional<std::int64_t> exchanged(const FamilyCall& call) {
  const Arguments given(call);
  return partial_size(given.operation, given.arrays, given.options);
}

Slots saved(const FamilyCall& call) {
  Slots slots = call.arrays.present() & Slots((1U << array("y")) - 1);
  if (!drops(call)) slots.reset(array("seed"));
  if (needs_x(call) || call.wanted[array("row_temperature")]) return slots;
  slots.reset(array("x")).reset(array("bias")).reset(array("second_bias"));
  slots.set(drops(call) ? array("undropped") : array("y"));
  return slots.set(array("sink_probability"), call.wanted[array("row_sink")]);
}

/// Dropout counts the elements of one example, and a 0-d example has no axis to name.
bool folds(const FamilyCall& call) {
  const bool has_mask =
      call.arrays.has(array("seed")) && call.arrays[array("seed")].dtype == DType::boolean;
  return (has_mask || !drops(call)) && !call.arrays[call.source()].shape.empty();
}

}  // namespace

const Family dense_family{"dense",  "softmax", arrays, options,  outputs,
                          run_call, saved,     folds,  exchanged};

}  // namespace softlight
