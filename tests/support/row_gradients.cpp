// The gradients of a RowReference.
#include <algorithm>
#include <cmath>
#include <utility>

#include "support/row_reference.hpp"

namespace softlight::test {
namespace {

/// Gives sum_j weight_j * max(depth, depth_j), for any depth, in logarithmic time.
class DeeperSum {
 public:
  /// Pairs of a depth and a weight.
  explicit DeeperSum(std::vector<std::pair<Exact, Exact>> terms) : terms_(std::move(terms)) {
    std::ranges::sort(terms_);
    weight_before_.assign(terms_.size() + 1, 0);
    moment_from_.assign(terms_.size() + 1, 0);
    for (std::size_t index = 0; index < terms_.size(); ++index) {
      weight_before_[index + 1] = weight_before_[index] + terms_[index].second;
      const std::size_t back = terms_.size() - 1 - index;
      moment_from_[back] = moment_from_[back + 1] + terms_[back].first * terms_[back].second;
    }
  }

  [[nodiscard]] Exact weight() const { return weight_before_.back(); }
  [[nodiscard]] Exact at(Exact depth) const {
    const auto split =
        std::ranges::lower_bound(terms_, std::pair{depth, Exact{0}}) - terms_.begin();
    return times(weight_before_[split], depth) + moment_from_[split];
  }

 private:
  std::vector<std::pair<Exact, Exact>> terms_;
  std::vector<Exact> weight_before_;
  std::vector<Exact> moment_from_;
};

}  // namespace

Exact RowReference::gradient_bound(Exact depth) const {
  return bound(depth) + 16 * arithmetic_.eps;
}

Exact RowReference::underflow(const Element& element) const {
  if (std::isinf(element.depth)) return 0;
  return (element.may_vanish ? element.y : 0) + arithmetic_.smallest();
}

std::vector<Exact> RowReference::upstream(const Values& grad, Exact factor) const {
  std::vector<Exact> upstream(elements_.size());
  for (std::size_t index = 0; index < width() && kind_ == Kind::live; ++index) {
    if (includes(index)) upstream[index] = grad[index] * factor;
  }
  return upstream;
}

RowGradients RowReference::chain(const std::vector<Bounded>& dz) const {
  RowGradients gradients{std::vector<Bounded>(width()), {}, fill(true), fill(true)};
  const Exact slope = is_greedy() ? 0 : 1 / Exact{inputs_.temperature};
  if (kind_ == Kind::live || kind_ == Kind::only_sink) {
    // A NaN row that is known by its y counts as live.
    gradients.sink = is_greedy() ? Bounded{0 * elements_.back().y} : dz.back();
  }
  if (kind_ != Kind::live) {
    for (std::size_t index = 0; index < width(); ++index)
      gradients.x[index] = fill(includes(index));
    gradients.bias = gradients.x;
    return gradients;
  }

  gradients.bias = gradients.x;
  Sum of_temperature;
  Exact temperature_error = 0;
  for (std::size_t index = 0; index < width(); ++index) {
    if (!includes(index)) continue;
    const Exact value = dz[index].value * slope;
    Exact error = times(dz[index].above, slope);
    // No relative bound can hold for a subnormal number that is then scaled or summed.
    if (is_compound() && value != 0 && std::abs(value) < arithmetic_.smallest_normal) {
      error += Exact{arithmetic_.smallest()} / 2;
    }
    gradients.bias[index] = within(value, error);
    // The cap's slope, 1 - tanh^2, doubles the terms of the formula.
    const Exact tanh = inputs_.softcap ? saturation(index) : 0;
    gradients.x[index] = within(value * inputs_.scale * (1 - tanh * tanh),
                                times(error, std::abs(inputs_.scale) * (1 + tanh * tanh)));
    if (!inputs_.temperature_is_array || std::isinf(elements_[index].depth)) continue;
    of_temperature.add(-value * score(index).value * slope);
    temperature_error += times(error, score(index).size * slope);
  }
  gradients.temperature = within(of_temperature.value(), temperature_error);
  return gradients;
}

// dz_i = y_i g_i + y_i grad_lse - sum_j y_i y_j g_j
RowGradients RowReference::softmax_gradients(const Values& given, Exact grad_factor,
                                             Exact grad_lse) const {
  const std::vector<Exact> grad = upstream(given, grad_factor);
  Sum dot;
  Exact dot_underflow = 0;
  Exact dot_score_error = 0;
  std::vector<std::pair<Exact, Exact>> terms;
  for (std::size_t index = 0; index < elements_.size(); ++index) {
    const Element& element = elements_[index];
    dot.add(element.y * grad[index]);
    dot_underflow += underflow(element) * std::abs(grad[index]);
    const Exact size = std::abs(element.y * grad[index]);
    dot_score_error += times(size, element.score_error);
    if (size > 0) terms.emplace_back(element.depth, size);
  }
  const DeeperSum cross(std::move(terms));
  std::vector<Bounded> dz(elements_.size());
  for (std::size_t index = 0; index < elements_.size(); ++index) {
    const Element& element = elements_[index];
    const Exact own = std::abs(grad[index]) + std::abs(grad_lse);
    const Exact all = own + cross.weight();
    // The sink has no d of its own, so each of its terms takes that of the other score in it.
    const Exact borrowed = index == width() ? dot_score_error : 0;
    const Exact per_y = times(own, gradient_bound(element.depth)) +
                        cross.weight() * gradient_bound(0) +
                        2 * arithmetic_.eps * cross.at(element.depth) +
                        times(all, score_error(element)) + borrowed + dot_underflow;
    dz[index] = within(element.y * (grad[index] + grad_lse - dot.value()),
                       times(element.y, per_y) + underflow(element) * all);
  }
  return chain(dz);
}

// dz_i = g_i + y_i grad_lse - sum_j y_i g_j
RowGradients RowReference::log_softmax_gradients(const Values& given, Exact grad_lse) const {
  const std::vector<Exact> grad = upstream(given, 1);
  Sum total;
  Exact size = std::abs(grad_lse);
  for (const Exact value : grad) {
    total.add(value);
    size += std::abs(value);
  }
  std::vector<Bounded> dz(elements_.size());
  for (std::size_t index = 0; index < elements_.size(); ++index) {
    const Element& element = elements_[index];
    const Exact error =
        std::abs(grad[index]) * gradient_bound(0) +
        times(element.y * size, gradient_bound(element.depth) + score_error(element)) +
        underflow(element) * size;
    dz[index] = within(grad[index] + element.y * (grad_lse - total.value()), error);
  }
  return chain(dz);
}

}  // namespace softlight::test
