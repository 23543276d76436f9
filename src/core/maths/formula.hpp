// Names the maths of a call. Like all of src/core/maths, it includes no standard header: NVRTC has
// none.
#pragma once

#ifdef __CUDACC_RTC__
#define SOFTLIGHT_INLINE __device__ __forceinline__
#define SOFTLIGHT_UNROLL _Pragma("unroll")  // keeps an array that the loop indexes in registers
#else
#define SOFTLIGHT_INLINE inline __attribute__((always_inline))
#define SOFTLIGHT_UNROLL
#endif
#define SOFTLIGHT_LAMBDA __attribute__((always_inline))

namespace softlight::ops {

/// Softmin is softmax with a negative gain, so it has no formula of its own.
enum class Formula : unsigned char {
  softmax,
  log_softmax,
  logsumexp,
  softmax_grad_from_x,
  log_softmax_grad_from_x,
  logsumexp_grad,
  softmax_grad_from_y,
  log_softmax_grad_from_y,
  sum,   // of each row, into `lse`: how a gradient is summed over the axes that it broadcasts along
  loss,  // what a loss needs of each row; see core/maths/loss.hpp
  loss_grad,  // a loss's gradient, from a few factors for each row; see core/maths/row_loss.hpp
};

/// A call on a shard of each row, and a loss, take the two passes over a row one at a time.
enum class Stage : unsigned char {
  whole,
  partial,  // each row's state goes to `record`, and no element is written
  finish,   // each row's state comes from `record`
};

/// The numbers that a row's state can have; see ops::State.
enum class Field : unsigned char { max, sum, ties, dot, moment, cross, mass, gap, count };
inline constexpr int all_fields = 9;

/// The arrays that a formula can touch.
enum Operand : unsigned char {
  // These have a value for each element. The first three set the layout,
  source,  // x, or a saved y
  grad,    // for a loss, the soft targets
  out,
  // and the rest follow it.
  side,         // an output: forward, y before dropout; backward, the gradient of a bias
  second_side,  // the other bias's gradient; no back end sees it (see core/summed_gradients.hpp)
  bias,
  second_bias,
  mask,
  keep,  // a boolean dropout mask; or no array, but the element's number in row-major order
  class_weight,

  // These have a value for each row.
  lse,  // an output, and the result of logsumexp and of a sum
  grad_lse,
  temperature,
  sink,  // its score; but its probability, in a call from y that writes `grad_sink`
  lengths,
  query,             // no array, but the row's index on the query axis
  grad_sink,         // an output; forward, the sink's probability
  grad_temperature,  // an output
  record,            // the first of a row's few numbers; see Stage and Records
  classes,           // the first of a row's picks; see Picks
  row_mask,          // a row for which it is false gives 0, and need not be read
  // These are for a loss that ends its rows in the pass.
  row_loss,       // forward, an output; backward, the gradient with respect to it
  row_entropy,    // as `row_loss`
  target_weight,  // the first of the class weights, for all rows
  reduction,      // forward, LossTerms for each group of rows, in f64; backward, a mean's factor
};
inline constexpr int main_operand_count = 3;
inline constexpr int element_operand_count = lse;
inline constexpr int operand_count = reduction + 1;

/// Everything that changes the instructions of the row maths.
struct Recipe {
  Formula formula = Formula::softmax;
  bool writes_lse = false;
  bool greedy = false;         // a temperature may be 0
  bool weighs_scores = false;  // for the temperature's gradient
  Stage stage = Stage::whole;
  // Losses.
  bool soft = false;    // there is a target for each class
  bool smooth = false;  // there is label smoothing
  bool entropy = false;
  bool cross_entropy = false;  // or else log-probabilities
  bool z_loss = false;
  /// The pass itself turns each row's state into its results or gradient factors, with no per-row
  /// step. Rows must be whole, with at most one pick. A pass that sums the row writes `record`, if
  /// there is one; the finish stage reads it.
  bool ends_rows = false;

  [[nodiscard]] constexpr bool is_loss() const { return formula >= Formula::loss; }
  [[nodiscard]] constexpr bool reads_scores() const {
    return formula < Formula::softmax_grad_from_y || is_loss();
  }
  [[nodiscard]] constexpr bool is_backward() const {
    return formula >= Formula::softmax_grad_from_x && formula != Formula::sum &&
           formula != Formula::loss;
  }
  [[nodiscard]] constexpr bool reads_grad() const {
    return is_loss() ? soft : is_backward() && formula != Formula::logsumexp_grad;
  }
  [[nodiscard]] constexpr bool writes_elements() const {
    return formula != Formula::logsumexp && formula != Formula::sum && stage != Stage::partial;
  }
  /// A logarithm near 0 keeps its digits only if the maxima are counted apart from the sum.
  [[nodiscard]] constexpr bool counts_ties() const {
    return reads_scores() && (formula == Formula::log_softmax || formula == Formula::loss ||
                              ends_rows || writes_lse || greedy);
  }
  [[nodiscard]] constexpr bool may_be_greedy() const {
    return greedy || formula == Formula::softmax || formula == Formula::softmax_grad_from_x ||
           formula == Formula::softmax_grad_from_y;
  }

  [[nodiscard]] constexpr bool uses(Field field) const {
    switch (field) {
      case Field::max:
        return reads_scores();
      case Field::sum:
        return true;
      case Field::ties:
        return counts_ties();
      case Field::dot:
        return reads_grad();
      case Field::moment:
        return weighs_scores || entropy;
      case Field::cross:
        return is_loss() ? soft || (weighs_scores && entropy) : weighs_scores;
      default:
        return smooth;
    }
  }
  /// A stored state holds only the fields in use, side by side. Returns the place of one of them.
  [[nodiscard]] constexpr int place_of(Field field) const {
    int place = 0;
    for (int other = 0; other < static_cast<int>(field); ++other) {
      place += uses(static_cast<Field>(other)) ? 1 : 0;
    }
    return place;
  }
  [[nodiscard]] constexpr int field_count() const {
    return place_of(Field::count) + (uses(Field::count) ? 1 : 0);
  }
  constexpr bool operator==(const Recipe&) const = default;
};

/// A row's `record` is a run of f64: its state's fields in use, and then its picks' scores. In the
/// finish stage it has one for each shard, which merge in order.
struct Records {
  long long shards = 1;
  long long shard_stride = 0;
};

/// The picks of a loss: the classes that it singles out in each row, such as the target.
struct Picks {
  long long count = 0;
  long long stride = 0;
  long long ignore_index = 0;
  long long weight_stride = 0;  // of `target_weight`
  bool skips_ignored = false;   // a row whose picks are all ignored is not read
};

/// The run-time numbers of a row. z is `sharpness * s`, where the score s is `gain * x`, capped and
/// biased. Sharpness is applied after the maximum is taken off, so a low temperature overflows
/// nothing.
template <class Real>
struct Coefficients {
  Real gain;
  Real sharpness;   // infinite when greedy
  Real slope;       // from dz to the gradient of a bias; 0 when greedy
  Real empty_fill;  // 0 or NaN: what an empty row gives
};

/// The run-time numbers of the options that a plain call lacks.
template <class Real>
struct Extras {
  Real softcap;     // s = softcap * tanh(gain * x); 0 for none
  Real chain;       // from the gradient of a bias to dx, but for the cap's slope; 1 in a plain call
  Real sink;        // for all rows; -inf for none
  Real keep_scale;  // what dropout multiplies by
};

template <class Real>
struct LossNumbers {
  Real smoothing;
  Real unsmoothed;  // 1 - smoothing
  Real z_loss;
};

}  // namespace softlight::ops
