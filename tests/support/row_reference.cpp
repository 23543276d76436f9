#include "support/row_reference.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace softlight::test {

RowReference::RowReference(RowInputs inputs, DType arithmetic)
    : inputs_(std::move(inputs)),
      arithmetic_(format_of(arithmetic)),
      length_term_(16 + 2 * std::log(std::max(static_cast<double>(width()), 1.0))),
      elements_(width() + 1) {
  if (inputs_.source == RowInputs::Source::x) {
    read_scores();
  } else {
    read_saved();
  }
}

bool RowReference::is_compound() const {
  return inputs_.softcap || inputs_.temperature_is_array || !inputs_.bias[0].empty() ||
         !inputs_.bias[1].empty();
}

Exact RowReference::saturation(std::size_t index) const {
  const Exact ratio = Exact{inputs_.scale} * inputs_.values[index] / inputs_.softcap.value_or(1);
  return arithmetic_.bytes == 8 ? std::tanh(ratio) : std::tanh(static_cast<double>(ratio));
}

RowReference::Score RowReference::score(std::size_t index) const {
  const Exact scaled = Exact{inputs_.scale} * inputs_.values[index];
  Score score{scaled, std::abs(scaled)};
  if (inputs_.softcap) score = {*inputs_.softcap * saturation(index), *inputs_.softcap};
  for (const Values& bias : inputs_.bias) {
    if (!bias.empty()) score = {score.value + bias[index], score.size + std::abs(bias[index])};
  }
  return score;
}

Exact RowReference::rounding_of_score(std::size_t index) const {
  // Sums of small multiples of a power of two are exact in any order.
  const auto is_simple = [](double number) { return std::fmod(number, 0x1p-4) == 0; };
  bool exact = !inputs_.softcap && is_simple(inputs_.scale) && is_simple(inputs_.values[index]);
  for (const Values& bias : inputs_.bias) exact = exact && (bias.empty() || is_simple(bias[index]));
  const Exact size = score(index).size;
  return exact && size < 0x1p15 ? 0 : 4 * arithmetic_.eps * size;
}

void RowReference::settle_kind(bool has_live_element) {
  const double sink = inputs_.sink;
  if (std::isnan(sink)) kind_ = Kind::has_nan;
  if (kind_ != Kind::live) return;
  if (sink == inf || max_ == inf) {
    kind_ = Kind::has_infinity;
  } else if (!has_live_element) {
    kind_ = sink == -inf ? Kind::empty : Kind::only_sink;
  }
}

void RowReference::read_scores() {
  const Exact temperature = is_greedy() ? 1 : inputs_.temperature;
  const bool rounds_scores =
      !is_greedy() && (is_compound() || std::abs(inputs_.scale) != 1 || temperature != 1);
  for (std::size_t index = 0; index < width(); ++index) {
    if (!includes(index)) continue;
    const auto [value, size] = score(index);
    const Exact z = value / temperature;
    if (std::isnan(z)) kind_ = Kind::has_nan;
    if (z > max_) max_ = z;
    elements_[index].depth = -z;
    if (rounds_scores && std::isfinite(z)) {
      elements_[index].score_error = static_cast<double>(4 * arithmetic_.eps * size / temperature);
    }
  }
  settle_kind(max_ != -inf);
  if (kind_ != Kind::live && kind_ != Kind::only_sink) return;

  const Exact top = max_;
  if (is_greedy() && is_compound() && kind_ == Kind::live) find_undecided(top);
  if (is_greedy() && top != 0) max_ *= inf;  // the limit as the temperature falls to 0
  const Exact sink = inputs_.sink;
  const Exact shift = sink > max_ ? sink - max_ : 0;
  for (Element& element : elements_) {
    const bool lost = std::isinf(element.depth) || (is_greedy() && element.depth != -top);
    element.depth = lost ? inf : (top + element.depth) + shift;
  }
  max_ = std::max(max_, sink);
  if (sink != -inf) elements_.back().depth = max_ - sink;
  normalise();
}

void RowReference::find_undecided(Exact top) {
  const auto first = static_cast<std::size_t>(std::ranges::find(elements_, -top, &Element::depth) -
                                              elements_.begin());
  const auto is_twin = [&](std::size_t index) {
    const auto agrees = [&](const Values& row) { return row.empty() || row[index] == row[first]; };
    return agrees(inputs_.values) && std::ranges::all_of(inputs_.bias, agrees);
  };
  const Exact own = rounding_of_score(first);
  sign_undecided_ = own > 0 && std::abs(top) <= own;
  bool contested = sign_undecided_ && inputs_.sink != -inf;
  std::vector<std::size_t> rivals;
  for (std::size_t index = 0; index < width(); ++index) {
    if (std::isinf(elements_[index].depth)) continue;
    const Exact doubt = own + rounding_of_score(index);
    if (top + elements_[index].depth > doubt) continue;
    rivals.push_back(index);
    contested = contested || (doubt > 0 && !is_twin(index));
    sign_undecided_ = sign_undecided_ || (doubt > 0 && std::abs(top) <= doubt);
  }
  for (const std::size_t index : rivals) elements_[index].undecided = contested;
  elements_.back().undecided = sign_undecided_ && inputs_.sink != -inf;
}

void RowReference::normalise() {
  Sum others;  // all but one maximum, so that log1p keeps the digits of a result near 0
  bool seen_maximum = false;
  for (Element& element : elements_) {
    element.y = exp(-element.depth);
    if (element.depth == 0 && !std::exchange(seen_maximum, true)) continue;
    others.add(element.y);
    gap_ = std::min(gap_, element.depth);
  }
  log_total_ = std::log1p(others.value());
  const Exact total = 1 + others.value();
  for (Element& element : elements_) {
    element.may_vanish = element.y < arithmetic_.smallest_normal;
    element.y /= total;
    if (element.may_vanish) vanishing_ += element.y;
    mean_score_error_ += times(element.y, element.score_error);
  }
}

void RowReference::read_saved() {
  const bool is_log = inputs_.source == RowInputs::Source::log_y;
  const auto logarithm = [&](double y) { return is_log ? y : std::log(y); };
  const Values& saved = inputs_.values;
  bool has_live_element = false;
  for (std::size_t index = 0; index < width(); ++index) {
    if (!includes(index)) continue;
    if (logarithm(saved[index]) != -inf) has_live_element = true;
    if (logarithm(saved[index]) > max_) max_ = logarithm(saved[index]);
  }
  // In a NaN row y is NaN itself, and the formulas pass that on.
  if (inputs_.sink < inf) settle_kind(has_live_element);
  Element& sink = elements_.back();
  sink.y = inputs_.saved_sink_probability;
  if (sink.y > 0) sink.depth = 0;
  for (std::size_t index = 0; index < width() && kind_ == Kind::live; ++index) {
    if (!includes(index)) continue;
    Element& element = elements_[index];
    element.y = is_log ? exp(saved[index]) : saved[index];
    if (std::isnan(element.y)) sink.y = nan;
    element.depth = max_ - logarithm(saved[index]);
    element.may_vanish = is_log && element.y < arithmetic_.smallest_normal;
  }
}

Exact RowReference::exp(Exact power) const {
  // Against f32's bounds f64 is exact enough, and several times faster.
  return arithmetic_.bytes == 8 ? std::exp(power) : std::exp(static_cast<double>(power));
}

Exact RowReference::bound(Exact depth) const {
  return (length_term_ + 2 * depth) * arithmetic_.eps;
}

Exact RowReference::score_error(const Element& element) const {
  return element.score_error + mean_score_error_;
}

Bounded RowReference::fill(bool included) const {
  if (kind_ == Kind::empty) return {inputs_.empty == Empty::nan ? nan : 0};
  return {included && kind_ != Kind::only_sink ? nan : 0};
}

Bounded RowReference::softmax(std::size_t index) const {
  return kind_ == Kind::live ? probability(elements_[index]) : fill(includes(index));
}

Bounded RowReference::sink_probability() const {
  if (kind_ == Kind::live) return probability(elements_.back());
  if (kind_ == Kind::empty) return {0};
  return {kind_ == Kind::only_sink ? 1 : nan};
}

Bounded RowReference::probability(const Element& element) const {
  if (element.undecided) return {element.y, element.y, 1 - element.y};
  if (std::isinf(element.depth)) return {0};
  const Exact error =
      times(element.y, bound(element.depth) + score_error(element)) + arithmetic_.smallest();
  return {element.y, element.may_vanish ? element.y : std::min(error, element.y), error};
}

Bounded RowReference::log_softmax(std::size_t index) const {
  if (kind_ != Kind::live) return {std::log(fill(includes(index)).value)};
  const Element& element = elements_[index];
  const Exact size = element.depth + log_total_;
  if (std::isinf(size)) return {-size};
  const Exact error = times(size, bound(element.depth == 0 ? gap_ : 0)) + score_error(element);
  return {-size, error, error + vanishing_};
}

Bounded RowReference::logsumexp() const {
  if (kind_ == Kind::has_nan) return {nan};
  if (kind_ == Kind::has_infinity) return {inf};
  if (kind_ != Kind::live) return {max_};
  if (sign_undecided_) return {0, inf, inf};
  const Exact error = times(log_total_, bound(gap_)) + mean_score_error_;
  return {max_ + log_total_, error + vanishing_, error};
}

}  // namespace softlight::test
