// The exact results of one row and their error bounds, as docs/reference/semantics.md states them.
// This shares no code with the library.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "softlight/options.hpp"
#include "support/numbers.hpp"

namespace softlight::test {

/// An exact value, and how far below and above it the arithmetic may land.
struct Bounded {
  Exact value = 0;
  Exact below = 0;
  Exact above = 0;
};

inline Bounded within(Exact value, Exact error) { return {value, error, error}; }

/// A product in which an exact 0 wins, even over an infinite bound.
inline Exact times(Exact size, Exact bound) { return size == 0 || bound == 0 ? 0 : size * bound; }

struct RowInputs {
  enum class Source : std::uint8_t { x, y, log_y };

  Values values;
  Source source = Source::x;
  /// Each of these three is empty if the call lacks it.
  std::array<Values, 2> bias = {};
  Values included = {};
  /// Negated for softmin.
  double scale = 1;
  std::optional<double> softcap = std::nullopt;
  /// NaN for one that is not allowed.
  double temperature = 1;
  bool temperature_is_array = false;
  double sink = -inf;
  /// Beside a saved y. Only the sink's gradient depends on it.
  double saved_sink_probability = 0;
  Empty empty = Empty::zero;
};

struct RowGradients {
  std::vector<Bounded> x;
  std::vector<Bounded> bias;
  Bounded sink;
  Bounded temperature;
};

/// `weight` times an element's log-probability, or with no `index`, times the logsumexp.
struct LossTerm {
  std::optional<std::size_t> index;
  Exact weight = 0;
  /// The error that the weight itself may have.
  Exact doubt = 0;
};

class RowReference {
 public:
  RowReference(RowInputs inputs, DType arithmetic);

  [[nodiscard]] Bounded softmax(std::size_t index) const;
  [[nodiscard]] Bounded log_softmax(std::size_t index) const;
  [[nodiscard]] Bounded sink_probability() const;
  /// Before the one rounding of its sum with the maximum.
  [[nodiscard]] Bounded logsumexp() const;

  /// Of softmax, whose `given` gradient is first multiplied by `grad_factor`.
  [[nodiscard]] RowGradients softmax_gradients(const Values& given, Exact grad_factor,
                                               Exact grad_lse) const;
  /// Given zeros, these are the gradients of logsumexp.
  [[nodiscard]] RowGradients log_softmax_gradients(const Values& given, Exact grad_lse) const;

  /// Over the elements, without the sink.
  [[nodiscard]] Bounded entropy() const;
  /// Of the sum of `terms` and `grad_entropy` times the entropy. A term on an excluded element
  /// is a constant.
  [[nodiscard]] RowGradients loss_gradients(const std::vector<LossTerm>& terms,
                                            Exact grad_entropy) const;

  [[nodiscard]] bool includes(std::size_t index) const {
    return inputs_.included.empty() || inputs_.included[index] != 0;
  }

 private:
  enum class Kind : std::uint8_t { live, only_sink, empty, has_nan, has_infinity };

  struct Element {
    Exact y = 0;
    Exact depth = inf;        // max z - z
    double score_error = 0;   // d_i
    bool may_vanish = false;  // its exponential is under the smallest normal number
    bool undecided = false;   // greedy, and rounding decides whether it is a maximum
  };

  /// Before the temperature divides it.
  struct Score {
    Exact value;
    Exact size;  // the sum of the sizes of its terms
  };

  [[nodiscard]] std::size_t width() const { return inputs_.values.size(); }
  [[nodiscard]] bool is_greedy() const { return inputs_.temperature == 0; }
  /// Whether a score is more than x times one number for all rows.
  [[nodiscard]] bool is_compound() const;
  /// tanh(scale * x / softcap).
  [[nodiscard]] Exact saturation(std::size_t index) const;
  [[nodiscard]] Score score(std::size_t index) const;
  /// How far the arithmetic may move that score.
  [[nodiscard]] Exact rounding_of_score(std::size_t index) const;

  void read_scores();
  void find_undecided(Exact top);
  void read_saved();
  void settle_kind(bool has_live_element);
  void normalise();

  [[nodiscard]] Exact exp(Exact power) const;
  /// B(d).
  [[nodiscard]] Exact bound(Exact depth) const;
  [[nodiscard]] Exact gradient_bound(Exact depth) const;
  /// d_i + sum y_j d_j.
  [[nodiscard]] Exact score_error(const Element& element) const;
  /// The absolute error that underflow may cause in a probability.
  [[nodiscard]] Exact underflow(const Element& element) const;
  /// For a live row.
  [[nodiscard]] Bounded probability(const Element& element) const;
  /// What an element of a row that is not live gets, in softmax and in gradients.
  [[nodiscard]] Bounded fill(bool included) const;

  /// One for each of `elements_`, with 0 wherever the result is a constant.
  [[nodiscard]] std::vector<Exact> upstream(const Values& grad, Exact factor) const;
  /// From the gradient with respect to z, one for each of `elements_`.
  [[nodiscard]] RowGradients chain(const std::vector<Bounded>& dz) const;

  RowInputs inputs_;
  const Format& arithmetic_;
  Exact length_term_;
  /// The row's own, and then the sink.
  std::vector<Element> elements_;
  Kind kind_ = Kind::live;
  Exact max_ = -inf;
  Exact gap_ = inf;  // from the maximum to the next score; 0 if it is tied
  Exact log_total_ = 0;
  Exact vanishing_ = 0;  // the share of the elements that may vanish
  Exact mean_score_error_ = 0;
  bool sign_undecided_ = false;  // greedy, and rounding decides the sign of the maximum
};

}  // namespace softlight::test
