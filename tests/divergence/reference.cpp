#include "divergence/reference.hpp"

#include <algorithm>

namespace softlight::test {
namespace {

struct Distribution {
  explicit Distribution(const ScoredRows::Row& row) {
    Exact top = -inf;
    for (const auto& element : row.elements) {
      top = std::max(top, element.score);
      is_spoilt |= element.included && !(element.score < inf && row.temperature > 0);
    }
    is_empty = top == -inf && !is_spoilt;
    Sum sum;
    for (const auto& element : row.elements)
      sum.add(std::exp((element.score - top) / row.temperature));
    for (const auto& element : row.elements) {
      const Exact depth = (top - element.score) / row.temperature;
      logs.push_back(-depth - std::log(sum.value()));
      noise.push_back(std::isfinite(depth) ? 2 * depth + element.noise / row.temperature : 0);
      mean_noise += std::exp(logs.back()) * element.noise / row.temperature;
    }
  }

  bool is_empty;
  bool is_spoilt = false;
  std::vector<Exact> logs;
  std::vector<Exact> noise;  // of each logarithm, in steps of the arithmetic
  Exact mean_noise = 0;
};

/// p (exp(x) - 1 - x), from the logarithms of p and of p exp(x).
Exact term(Exact own, Exact other) {
  if (own == -inf) return std::exp(other);
  if (other == -inf) return inf;
  const Exact x = other - own;
  if (std::abs(x) > 1) return std::exp(other) - std::exp(own) * (1 + x);
  return std::exp(own) *
         (std::abs(x) < 1e-6 ? x * x / 2 * (1 + x / 3 + x * x / 12) : std::expm1(x) - x);
}

Exact log_mixture(Exact student, Exact teacher, Exact beta) {
  if (student == teacher) return student;
  if (student < teacher) return teacher + std::log1p((1 - beta) * std::expm1(student - teacher));
  return student + std::log1p(beta * std::expm1(teacher - student));
}

}  // namespace

RowDivergence reference_divergence(const ScoredRows::Row& student, const ScoredRows::Row& teacher,
                                   double beta, double eps) {
  const std::size_t width = student.elements.size();
  const std::array sides{Distribution(student), Distribution(teacher)};
  RowDivergence row{{}, {std::vector<Bounded>(width), std::vector<Bounded>(width)}};
  if (sides[0].is_empty || sides[1].is_empty) return row;
  if (sides[0].is_spoilt || sides[1].is_spoilt) {
    row.value.value = nan;
    for (std::size_t at = 0; at < width; ++at) {
      if (student.elements[at].included)
        row.gradients[0][at].value = row.gradients[1][at].value = nan;
    }
    return row;
  }

  const bool is_kl = beta == 0 || beta == 1;
  const std::array<Exact, 2> shares =
      is_kl ? std::array<Exact, 2>{beta, 1 - beta} : std::array<Exact, 2>{1 - Exact{beta}, beta};
  const auto against = [&](int side, std::size_t at) {
    return is_kl ? sides[1 - side].logs[at]
                 : log_mixture(sides[0].logs[at], sides[1].logs[at], beta);
  };
  const Exact common =
      (16 + 2 * std::log(Exact(width)) + sides[0].mean_noise + sides[1].mean_noise) * eps;
  const auto noise_at = [&](std::size_t at) {
    return (4 + sides[0].noise[at] + sides[1].noise[at]) * eps;
  };
  std::array<Sum, 2> parts;
  row.value.error = common * common;
  for (std::size_t at = 0; at < width; ++at) {
    const Exact apart = std::abs(std::exp(sides[0].logs[at]) - std::exp(sides[1].logs[at]));
    row.value.error +=
        (apart + noise_at(at) * std::exp(std::max(sides[0].logs[at], sides[1].logs[at]))) *
        noise_at(at);
    for (const int side : {0, 1}) {
      if (shares[side] == 0) continue;
      const Exact own = term(sides[side].logs[at], against(side, at));
      parts[side].add(own);
      row.value.error += shares[side] * own * (64 * eps + common + noise_at(at));
    }
  }
  for (const int side : {0, 1})
    row.value.value += shares[side] == 0 ? 0 : shares[side] * parts[side].value();

  for (const int side : {0, 1}) {
    const auto& elements = (side == 0 ? student : teacher).elements;
    for (std::size_t at = 0; at < width; ++at) {
      if (!elements[at].included) continue;
      const Exact own = std::exp(sides[side].logs[at]);
      const Exact other = std::exp(sides[1 - side].logs[at]);
      const Exact lead = own == 0 ? 0 : sides[side].logs[at] - against(side, at);
      const Exact part = parts[side].value();
      const Exact by_z = shares[side] == 0 ? own - other : shares[side] * own * (lead - part);
      const Exact size = shares[side] == 0 ? own + other : own * (1 + std::abs(lead) + part);
      const bool may_vanish =
          own < format_of(eps < 1e-10 ? DType::f64 : DType::f32).smallest_normal;
      const Exact error = size * (32 * eps + common + noise_at(at)) + own * row.value.error +
                          (may_vanish && shares[side] != 0 ? std::abs(by_z) : 0);
      const Exact slope = elements[at].slope / student.temperature;
      // Where a cap is flat, its slope has an absolute error.
      row.gradients[side][at] = {
          by_z * slope, error * std::abs(slope) +
                            std::abs(by_z) * elements[at].noise * eps / student.temperature};
    }
  }
  return row;
}

}  // namespace softlight::test
