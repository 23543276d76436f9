#include "loss/loss_case.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "support/random.hpp"
#include "support/reference.hpp"
#include "support/rows.hpp"

namespace softlight::test {
namespace {

Operand operand_of(const LossCase& call, Role role) {
  return call.has(role) ? call.operands.at(role) : Operand{};
}

/// Mostly classes with a finite log-probability, since one infinite loss hides all others in a sum.
Values usual_classes(const LossCase& call, const Values& log_y, Random& random) {
  const Rows rows(call.scores);
  const bool any_class = !call.is_reduced() || random.one_in(8);
  const auto ignored = static_cast<double>(call.options.ignore_index);
  Values classes(count_of(shape_of(call, Role::target)), ignored);
  std::size_t row = 0;
  for (const Shape& places : class_places(call)) {
    const bool any = any_class && random.one_in(4);
    Values choices;
    for (std::size_t index = 0; index < rows.width(); ++index) {
      if (any || log_y[rows.place(row, index)] != -inf) choices.push_back(index);
    }
    ++row;
    if (choices.empty() || random.one_in(5)) continue;
    for (const std::int64_t place : places) {
      if (places.size() > 1 && random.one_in(5)) continue;
      // The ends of a row often take a path of their own, and repeat among k classes.
      classes[place] =
          random.one_in(3) ? random.pick({choices.front(), choices.back()}) : random.pick(choices);
    }
  }
  return classes;
}

/// They sum to about 1, and not exactly: nothing may rely on that.
Values usual_probabilities(const LossCase& call, const HostArrays& arrays, const Values& log_y,
                           Random& random) {
  const Values included = included_by(call.scores, arrays);
  const auto width = static_cast<double>(Rows(call.scores).width());
  Values values = random.normal(std::ssize(log_y));
  for (std::size_t place = 0; place < values.size(); ++place) {
    values[place] = log_y[place] == -inf || random.one_in(6) ? 0 : std::exp(values[place]) / width;
    if (!included.empty() && included[place] == 0) {
      values[place] = call.scores.spoils_excluded ? nan : 0.25;
    }
  }
  return values;
}

Values usual_values(const LossCase& call, const HostArrays& arrays, Role role) {
  Random random(call.scores.seed * 64 + static_cast<int>(role));
  if (role == Role::target) {
    const Values log_y = forward_values(call.log_softmax(), arrays);
    return call.targets == Targets::classes ? usual_classes(call, log_y, random)
                                            : usual_probabilities(call, arrays, log_y, random);
  }
  Values values = random.normal(count_of(shape_of(call, role)));
  if (role == Role::row_mask) {
    for (double& value : values) value = random.pick({0, 0, 1, 1, 2, 255});
    return values;
  }
  for (double& value : values) {
    if (role == Role::weight) value = std::exp(value);
    if (values.size() > 1 && random.one_in(10)) value = 0;
  }
  return values;
}

DType usual_dtype(const LossCase& call, Role role) {
  if (role == Role::target && call.targets == Targets::classes) return DType::i64;
  if (role == Role::row_mask) return DType::boolean;
  const DType logits = call.scores.x.dtype.value_or(call.scores.dtype);
  if (role == Role::target || role == Role::dx) return logits;
  return logits == DType::f64 ? DType::f64 : DType::f32;
}

void spoil_ignored(const LossCase& call, HostArrays& arrays) {
  const Rows rows(call.scores);
  const std::vector<bool> ignored = ignored_rows(call, arrays);
  const std::vector<Shape> places = class_places(call);
  for (auto& [role, array] : arrays) {
    const bool is_zeroed = role == Role::grad_lse || role == Role::grad_entropy;
    const bool is_shared = call.one_pass ? array.shape().empty() : call.is_reduced();
    if (role != Role::x && !is_zeroed && (role != Role::grad || is_shared)) continue;
    Values values = array.values();
    for (std::size_t row = 0; row < rows.count(); ++row) {
      if (!ignored[row]) continue;
      if (is_zeroed) values[row] = 0;
      for (std::size_t index = 0; role == Role::x && index < rows.width(); ++index) {
        values[rows.place(row, index)] = std::array{nan, inf, -inf}[(row + index) % 3];
      }
      for (const std::int64_t place : role == Role::grad ? places[row] : Shape{})
        values[place] = nan;
    }
    array.assign(values);
  }
}

void spoil_masked(const LossCase& call, HostArrays& arrays) {
  const Rows rows(call.scores);
  const std::vector<bool> masked = masked_rows(call, arrays);
  const std::vector<Shape> places = class_places(call);
  const auto width = static_cast<double>(rows.width());
  for (auto& [role, array] : arrays) {
    const Dims strides = array.view().strides;
    if (is_output(role) || std::ranges::count(strides, 0) > 0) continue;
    Values values = array.values();
    const bool has_classes = role == Role::target && call.targets == Targets::classes;
    const bool is_per_element = (role == Role::target || role == Role::bias) && !has_classes &&
                                array.shape() == call.scores.shape;
    const bool is_per_row = role == Role::grad_lse || role == Role::grad_entropy ||
                            role == Role::sink || role == Role::temperature ||
                            (role == Role::grad && !array.shape().empty());
    for (std::size_t row = 0; row < rows.count(); ++row) {
      if (!masked[row]) continue;
      if (is_per_row && values.size() == rows.count()) values[row] = nan;
      for (std::size_t index = 0; is_per_element && index < rows.width(); ++index)
        values[rows.place(row, index)] = nan;
      for (const std::int64_t place : has_classes ? places[row] : Shape{})
        values[place] = std::array{width, -7.0, 0x1p31 - 1, values[place]}[place % 4];
    }
    array.assign(values);
  }
}

}  // namespace

DenseCall LossCase::log_softmax() const {
  DenseCall call = scores;
  call.form = forms::log_softmax;
  return call;
}

std::string text_of(const LossCase& call) {
  const LossOptions& options = call.options;
  DenseCall scores = call.scores;
  scores.form = {call.loss == Loss::log_probs ? "log_probs" : "cross_entropy", {}};
  std::ostringstream text;
  text << text_of(scores) << "\n   "
       << std::array{"classes", "soft targets", "no target"}.at(static_cast<int>(call.targets));
  if (call.is_reduced()) text << (options.reduction == Reduction::mean ? ", mean" : ", sum");
  if (options.ignore_index != -100) text << ", ignore_index " << options.ignore_index;
  if (options.label_smoothing != 0) text << ", smoothing " << options.label_smoothing;
  if (options.z_loss != 0) text << ", z_loss " << options.z_loss;
  if (call.without_grad) text << ", without grad";
  if (call.forward_only) text << ", forward only";
  if (call.one_pass) text << ", in one pass";
  if (call.spoils_ignored) text << ", ignored rows spoilt";
  if (!call.shards.empty()) text << ", shards " << text_of(call.shards);
  for (const auto& [role, operand] : call.operands) {
    text << "; with " << name_of(role);
    describe(text, "its", operand);
  }
  return text.str();
}

int axis_of(const DenseCall& call) {
  const std::int64_t dim = call.options.dim.list()[0];
  return static_cast<int>(dim < 0 ? dim + std::ssize(call.shape) : dim);
}

Shape shape_of(const LossCase& call, Role role) {
  const Shape& shape = call.scores.shape;
  if (const std::optional<Shape> given = operand_of(call, role).shape) return *given;
  if (role == Role::weight) return {shape[axis_of(call.scores)]};
  if (role == Role::dx || (role == Role::target && call.targets == Targets::probabilities)) {
    return shape;
  }
  if (role == Role::grad) return shape_of(call, Role::out);
  if (role == Role::out && call.is_reduced()) return {};
  if (role == Role::out && call.loss == Loss::log_probs) return shape_of(call, Role::target);
  return per_row_shape(shape, call.scores.options.dim);
}

DType arithmetic_of(const LossCase& call) {
  const auto is_f64 = [&](const Operand& operand) {
    return operand.dtype.value_or(call.scores.dtype) == DType::f64;
  };
  bool wide = is_f64(call.scores.x);
  for (const Role role : {Role::bias, Role::second_bias, Role::temperature, Role::sink}) {
    wide = wide || (call.scores.has(role) && is_f64(call.scores.extras.at(role)));
  }
  for (const Role role : {Role::weight, Role::target})
    wide = wide || operand_of(call, role).dtype == DType::f64;
  return wide ? DType::f64 : DType::f32;
}

bool is_backward_only(Role role) {
  return role == Role::grad || role == Role::grad_lse || role == Role::grad_entropy ||
         role >= Role::dx;
}

bool is_forward_only(Role role) { return is_output(role) && role < Role::dx; }

HostArrays make_arrays(const LossCase& call) {
  DenseCall scores = call.log_softmax();
  scores.in_place = true;  // so that it has no `out`
  HostArrays arrays = make_arrays(scores);
  std::map<Role, Operand> operands = call.operands;
  if (call.targets != Targets::none) {
    for (const Role role : {Role::target, Role::out, Role::grad}) operands.try_emplace(role);
  }
  operands.try_emplace(Role::dx);
  if (call.without_grad) operands.erase(Role::grad);
  if (call.scores.in_place) operands.erase(Role::dx);

  for (const auto& [role, operand] : operands) {
    HostArray array(operand.dtype.value_or(usual_dtype(call, role)), shape_of(call, role),
                    operand.layout);
    if (!is_output(role)) {
      array.assign(operand.values.empty() ? usual_values(call, arrays, role) : operand.values);
    }
    arrays.emplace(role, std::move(array));
  }
  if (call.forward_only) {
    std::erase_if(arrays, [](const auto& entry) { return is_backward_only(entry.first); });
  }
  if (call.spoils_ignored) spoil_ignored(call, arrays);
  if (call.spoils_ignored && call.has(Role::row_mask)) spoil_masked(call, arrays);
  return arrays;
}

std::vector<Shape> class_places(const LossCase& call) {
  std::vector<Shape> places(Rows(call.scores).count());
  if (call.targets != Targets::classes) return places;
  const int axis = axis_of(call.scores);
  Shape shape = shape_of(call, Role::target);
  if (shape.size() < call.scores.shape.size()) shape.insert(shape.begin() + axis, 1);
  const Rows rows({.shape = shape, .options = {.dim = axis}});
  for (std::size_t row = 0; row < rows.count(); ++row) {
    for (std::size_t index = 0; index < rows.width(); ++index) {
      places[row].push_back(static_cast<std::int64_t>(rows.place(row, index)));
    }
  }
  return places;
}

std::vector<bool> masked_rows(const LossCase& call, const HostArrays& arrays) {
  std::vector<bool> masked;
  for (const double kept : Rows(call.scores).per_row(arrays, Role::row_mask, 1))
    masked.push_back(kept == 0);
  return masked;
}

std::vector<bool> ignored_rows(const LossCase& call, const HostArrays& arrays) {
  const Values classes =
      call.targets == Targets::classes ? arrays.at(Role::target).values() : Values{};
  const auto is_ignored = [&](std::int64_t place) {
    return classes[place] == static_cast<double>(call.options.ignore_index);
  };
  std::vector<bool> ignored = masked_rows(call, arrays);
  std::size_t row = 0;
  for (const Shape& places : class_places(call)) {
    if (!places.empty() && std::ranges::all_of(places, is_ignored)) ignored[row] = true;
    ++row;
  }
  return ignored;
}

}  // namespace softlight::test
