#include "families/selection/call.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "core/axes.hpp"
#include "core/coefficients.hpp"
#include "core/diagnostics.hpp"
#include "core/integers.hpp"
#include "core/operation.hpp"
#include "core/shard.hpp"

namespace softlight {
namespace {

constexpr TypeRange only_i64{DType::i64, DType::i64, "only i64 is"};

const char* name_of(Selection selection) {
  constexpr std::array names{"sample", "truncated_softmax", "topk_softmax",
                             "truncated_softmax_backward", "topk_softmax_backward"};
  const auto index = static_cast<std::size_t>(selection);
  if (index >= names.size())
    refuse("selection", "is " + std::to_string(index) + "; 0 to 4 are allowed");
  return names[index];
}

bool is_topk(Selection selection) {
  return selection == Selection::topk_softmax || selection == Selection::topk_softmax_backward;
}

void check_cut(const Cut& cut) {
  const Cut off;
  if (std::isnan(cut.top_p) || std::isnan(cut.min_p)) {
    refuse(std::isnan(cut.top_p) ? "top_p" : "min_p", "is nan; it must be a number");
  }
  if ((cut.row_top_k && cut.top_k != off.top_k) || (cut.row_top_p && cut.top_p != off.top_p) ||
      (cut.row_min_p && cut.min_p != off.min_p)) {
    refuse("the cut", "has a step both as a number and as an array; give one of them");
  }
}

void check_combination(Selection selection, const SelectionArrays& arrays,
                       const SelectionOptions& options) {
  const char* name = name_of(selection);
  const auto require = [name](bool holds, const char* complaint) {
    if (!holds) refuse(name, complaint);
  };
  const Cut& cut = options.cut;
  const bool samples = selection == Selection::sample;
  check_only_scores(name, options.scores);
  check_cut(cut);
  require(arrays.logits.has_value(), "needs logits");
  require(arrays.indices.has_value() == (samples || is_topk(selection)),
          arrays.indices ? "takes no indices" : "needs indices");
  if (is_topk(selection)) {
    require(cut.top_k == 0 && cut.top_p == 1 && cut.min_p == 0 && !cut.row_top_k &&
                !cut.row_top_p && !cut.row_min_p,
            "takes no cut");
  } else {
    require(!options.renormalize && !arrays.lse && !arrays.grad_lse,
            "takes no renormalize, lse or grad_lse");
  }
  if (samples) {
    require(!options.log && !arrays.state, "takes no log and no state");
    require(options.log_prob <= LogProb::raw, "has a log_prob that is neither processed nor raw");
  } else {
    require(options.seed.index() == 0 && options.log_prob == LogProb::processed,
            "takes no seed and no log_prob");
  }
  if (selection >= Selection::truncated_softmax_backward) {
    require(arrays.state && arrays.dx, "needs state and dx");
    require(!arrays.out && !arrays.lse, "takes no out or lse");
  } else {
    require(samples || arrays.out, "needs out");
    require(!arrays.grad && !arrays.grad_lse && !arrays.dx, "takes no grad, grad_lse or dx");
  }
}

/// Gives each array its place in a call.
class Placer {
 public:
  Placer(SelectionCall& call, const ConstView& logits, const Axes& dim)
      : call_(call),
        axis_(class_axis("logits", logits.shape, dim)),
        builder_(call.rows, "logits", logits, axis_, nullptr) {}

  ProblemBuilder& builder() { return builder_; }

  /// Unlike the logits and the biases, a per-row array does not widen the arithmetic.
  template <class Void>
  void per_row(ops::Operand operand, const char* name, const std::optional<BasicView<Void>>& given,
               const TypeRange& types = float_types) {
    if (!given) return;
    constexpr bool is_written = !std::is_const_v<Void>;
    const CheckedView& view = builder_.keep(name, *given, is_written, types);
    place(operand, view,
          builder_.strides_of(view, is_written ? Fit::per_row : Fit::per_row_broadcast));
  }

  /// An array that has the axis of the classes, with a size of its own. Returns its stride there.
  std::int64_t runs(ops::Operand operand, const CheckedView& view, bool may_broadcast = false) {
    const Dims& shape = builder_.source().shape;
    const int missing = shape.size() - view.shape.size();
    bool fits = missing == 0 || (may_broadcast && missing > 0 && missing <= axis_);
    Strides strides{};
    for (int axis = missing; fits && axis < shape.size(); ++axis) {
      const std::int64_t size = view.shape[axis - missing];
      fits = axis == axis_ || size == shape[axis] || (may_broadcast && size == 1);
      strides[axis] = view.strides[axis - missing];
    }
    if (!fits) {
      refuse(view.name, "has shape " + to_string(view.shape) + "; but for axis " +
                            std::to_string(axis_) + ", it must " +
                            (may_broadcast ? "broadcast to" : "have") +
                            " the shape of the logits, " + to_string(shape));
    }
    const std::int64_t along = std::exchange(strides[axis_], 0);
    place(operand, view, strides);
    return along;
  }

  void mask_bits(const ConstView& mask) {
    const CheckedView& view = builder_.keep("mask", mask, false, integer_types);
    const std::int64_t words = ceil_divide(builder_.row_length(), 32);
    const int own_axis = axis_ - (builder_.source().shape.size() - view.shape.size());
    if (own_axis < 0 || view.shape[own_axis] < words) {
      refuse("mask", "has shape " + to_string(view.shape) + "; as bits, it needs " +
                         std::to_string(words) + " words along the axis of the classes");
    }
    call_.settings.bits_stride = runs(selection::mask_bits, view, true);
  }

  void seed(const Seed& seed, bool is_needed) {
    selection::Settings& settings = call_.settings;
    if (const auto* philox = std::get_if<Philox>(&seed)) {
      settings.seed = philox->seed;
      settings.offset = philox->offset;
    } else if (const auto* array = std::get_if<ConstView>(&seed)) {
      const CheckedView& view = builder_.keep("seed", *array, false, only_i64);
      Dims each = reduced_shape(builder_.source().shape, axis_);
      each.push_back(2);
      if (view.shape != each && view.shape != Dims{2}) {
        refuse("seed", "has shape " + to_string(view.shape) +
                           "; one (seed, offset) needs (2,), and one for each row " +
                           to_string(each));
      }
      settings.seed_stride = view.strides[view.shape.size() - 1];
      if (view.shape == each) return own_seeds(view);
      settings.seed_on_device = static_cast<const char*>(view.data);
    } else if (is_needed) {
      refuse("seed", "is missing; give an integer, a pair of them or an int64 array");
    }
    builder_.place(selection::seeds, {.dtype = DType::u8, .present = true},
                   builder_.record_strides(1));
  }

  void winners(const View& indices, const SelectionArrays& arrays) {
    selection::Settings& settings = call_.settings;
    const CheckedView& view = builder_.keep("indices", indices, !arrays.dx, integer_types);
    settings.index_stride = runs(selection::indices, view);
    settings.top_k = view.shape[axis_];
    check_k(settings.top_k, builder_.row_length());
    if (!arrays.out && !arrays.grad) return;
    const CheckedView& values = arrays.out ? builder_.keep("out", *arrays.out, true)
                                           : builder_.keep("grad", *arrays.grad, false);
    check_same_shape(values, view);
    settings.value_stride = runs(selection::values, values);
    if (values.dtype == DType::f64) call_.rows.real = DType::f64;
  }

  void state(const View& state, bool is_written) {
    const std::int64_t size = selection_state_size(builder_.source().shape, axis_);
    void* records = keep_numbers(builder_, "state", state, {size}, is_written);
    builder_.place(ops::record, Buffer{records, 0, DType::f64, true},
                   builder_.record_strides(selection::record_size));
  }

 private:
  void place(ops::Operand operand, const CheckedView& view, const Strides& strides) {
    builder_.place(operand, Buffer{const_cast<void*>(view.data), 0, view.dtype, true}, strides);
  }

  void own_seeds(const CheckedView& view) {
    Strides strides{};
    for (int axis = 0; axis + 1 < view.shape.size(); ++axis)
      strides[axis < axis_ ? axis : axis + 1] = view.strides[axis];
    place(selection::seeds, view, strides);
  }

  SelectionCall& call_;
  int axis_;
  ProblemBuilder builder_;
};

}  // namespace

void check_k(std::int64_t k, std::int64_t width) {
  const std::int64_t most = std::min(width, max_topk);
  if (k >= 1 && k <= most) return;
  refuse("k", "is " + std::to_string(k) + "; with " + std::to_string(width) +
                  " classes it must be from 1 to " + std::to_string(most));
}

std::int64_t selection_state_size(const Dims& shape, const Axes& dim) {
  return count_numbers(shape, class_axis("logits", shape, dim), selection::record_size);
}

SelectionCall::SelectionCall(Selection selection, const SelectionArrays& arrays,
                             const SelectionOptions& options)
    : kind(std::min(static_cast<selection::Kind>(selection), selection::Kind::gradient)) {
  check_combination(selection, arrays, options);
  Options scores = options.scores;
  const Cut& cut = options.cut;
  rows.recipe.formula =
      kind == selection::Kind::gradient ? ops::Formula::logsumexp_grad : ops::Formula::logsumexp;
  rows.recipe.greedy = !is_topk(selection);  // says which temperatures are allowed
  const auto [gain, softcap, stretch, chain] = unrounded_scores(rows, scores);
  if (cut.min_p > 0 && cut.min_p < std::numeric_limits<float>::min()) rows.real = DType::f64;
  rows.coefficients = {gain, 1, 1, 0};
  rows.batch_invariant = true;  // so that a position equals the caller's index
  numbers = {stretch, chain, scores.temperature, cut.min_p};
  settings.top_p = cut.top_p;
  settings.top_k = cut.top_k;
  settings.log = options.log;
  settings.renormalizes = options.renormalize || !is_topk(selection);
  settings.may_be_greedy = std::exchange(rows.recipe.greedy, false);
  settings.wants_raw = options.log_prob == LogProb::raw && arrays.out;

  Placer placer(*this, *arrays.logits, scores.dim);
  ProblemBuilder& builder = placer.builder();
  scores.row_temperature.reset();
  if (scores.mask && scores.mask->dtype == DType::i32) {
    placer.mask_bits(*options.scores.mask);
    scores.mask.reset();
  }
  builder.add_scores(scores);
  placer.per_row(selection::row_temperature, "temperature", options.scores.row_temperature);
  placer.per_row(selection::row_top_k, "top_k", cut.row_top_k, integer_types);
  placer.per_row(selection::row_top_p, "top_p", cut.row_top_p);
  placer.per_row(selection::row_min_p, "min_p", cut.row_min_p);
  if (arrays.indices && arrays.indices->dtype == DType::i32 && builder.row_length() > INT32_MAX) {
    refuse("indices", "has dtype i32, which cannot hold every class");
  }
  if (kind == selection::Kind::sample) {
    placer.per_row(selection::indices, "indices", arrays.indices, integer_types);
    placer.per_row(selection::values, "out", arrays.out);
    placer.seed(options.seed, scores.temperature != 0);
  } else if (is_topk(selection)) {
    placer.winners(*arrays.indices, arrays);
  } else {
    builder.add(ops::out, "out", arrays.out, Fit::same);
    builder.add(ops::grad, "grad", arrays.grad, Fit::same);
  }
  placer.per_row(ops::lse, "lse", arrays.lse);
  placer.per_row(ops::grad_lse, "grad_lse", arrays.grad_lse);
  builder.add(ops::out, "dx", arrays.dx, Fit::same);
  if (arrays.state) placer.state(*arrays.state, kind != selection::Kind::gradient);
  builder.finish(ops::source);
  simplify(rows);
  // Even a row of nothing gives -1.
  if (kind == selection::Kind::sample) rows.rows = merge_axes(rows.batch);
  settings.first_row = std::exchange(rows.buffers[selection::seeds].origin, 0);
}

std::string SelectionCall::describe() const {
  const std::string name = std::array{"sample", "truncated_softmax", "topk_softmax",
                                      "selection_grad"}[static_cast<int>(kind)];
  return name + ", " + std::to_string(rows.rows) + " x " + std::to_string(rows.width) + ", " +
         name_of(rows.real) + " arithmetic, source=" + name_of(rows.buffers[ops::source].dtype);
}

}  // namespace softlight
