// The entropy of a RowReference, and the gradients of a loss. Their bounds are those of a gradient:
// each term of the multiplied-out formula brings its own.
#include <algorithm>
#include <cmath>

#include "support/row_reference.hpp"

namespace softlight::test {

Bounded RowReference::entropy() const {
  if (kind_ != Kind::live) return fill(true);
  if (std::ranges::any_of(elements_, &Element::undecided)) return {0, 0, std::log(width()) + 1};
  Sum entropy;
  Exact error = 0;
  for (std::size_t index = 0; index < width(); ++index) {
    const Element& element = elements_[index];
    if (std::isinf(element.depth)) continue;
    const Bounded log_y = log_softmax(index);
    const Exact term = -element.y * log_y.value;
    entropy.add(term);
    error += times(term, gradient_bound(element.depth) + score_error(element)) +
             times(element.y, log_y.above) - underflow(element) * log_y.value;
  }
  return within(entropy.value(), error);
}

// With H the entropy and s the sink's share, dH / dz_i = -y_i (ln y_i + H + s), and for the sink
// itself, -s (H + s - 1). At the peak, where y_i > 1/2, a term on that element has the factor
// 1 - y_i, which counts as the sum of the other probabilities. Its doubt counts only there.
RowGradients RowReference::loss_gradients(const std::vector<LossTerm>& terms,
                                          Exact grad_entropy) const {
  std::vector<Bounded> dz(elements_.size());
  if (is_greedy()) return chain(dz);
  const auto peak = static_cast<std::size_t>(
      std::ranges::find_if(elements_, [](const Element& element) { return element.y > 0.5; }) -
      elements_.begin());
  LossTerm on_peak;
  Exact peak_size = 0;
  Sum pull;  // what multiplies y_i, but for `on_peak`
  Exact pull_size = 0;
  Exact pull_doubt = 0;
  for (const auto& [index, weight, doubt] : terms) {
    if (index && (kind_ != Kind::live || !includes(*index))) continue;
    if (index == peak) {
      on_peak = {peak, on_peak.weight + weight, on_peak.doubt + doubt};
      peak_size += std::abs(weight);
      continue;
    }
    pull.add(index ? -weight : weight);
    pull_size += std::abs(weight);
    pull_doubt += index ? 0 : doubt;
    if (!index) continue;
    dz[*index].value += weight;
    dz[*index].above += std::abs(weight) * gradient_bound(0);
  }

  const Element& sink = elements_.back();
  const Bounded whole = grad_entropy == 0 ? Bounded{} : entropy();
  const Exact entropy_size = std::abs(grad_entropy);
  pull.add(-grad_entropy * (whole.value + sink.y));
  pull_size += entropy_size * (whole.value + sink.y);
  pull_doubt += entropy_size * (whole.above + underflow(sink) +
                                times(sink.y, gradient_bound(sink.depth) + score_error(sink)));

  Sum rest;  // 1 - y at the peak
  Exact rest_error = 0;
  for (std::size_t index = 0; index < elements_.size(); ++index) {
    const Element& element = elements_[index];
    if (std::isinf(element.depth)) continue;
    const Bounded own = grad_entropy == 0  ? Bounded{}
                        : index == width() ? Bounded{-1}
                                           : log_softmax(index);
    const Exact relative = gradient_bound(element.depth) + score_error(element);
    Exact factor = pull.value() - grad_entropy * own.value;
    Exact size = pull_size + entropy_size * std::abs(own.value);
    if (index != peak) {
      factor -= on_peak.weight;
      size += peak_size;
      rest.add(element.y);
      rest_error += times(element.y, relative) + underflow(element);
    }
    const Exact per_y = times(size, relative) + pull_doubt + entropy_size * own.above;
    // The product with a small upstream gradient may be subnormal where y is not.
    const Exact error = dz[index].above + times(element.y, per_y) + underflow(element) * size +
                        (size > 0 ? arithmetic_.smallest() : 0);
    dz[index] = within(dz[index].value + element.y * factor, error);
  }
  if (peak_size > 0) {
    const Element& element = elements_[peak];
    const Exact of_difference =
        gradient_bound(0) + element.y * (gradient_bound(0) + score_error(element));
    const Exact error = std::min(peak_size * rest_error + on_peak.doubt, peak_size * of_difference);
    dz[peak] = within(dz[peak].value + on_peak.weight * rest.value(),
                      dz[peak].above + error + arithmetic_.smallest());
  }
  return chain(dz);
}

}  // namespace softlight::test
