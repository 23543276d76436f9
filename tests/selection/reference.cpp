#include "selection/reference.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "support/dropout.hpp"

namespace softlight::test {

SortedRow::SortedRow(ScoredRows::Row row, const Steps& steps, double eps)
    : elements(std::move(row.elements)),
      eps(eps),
      order(elements.size()),
      fates(elements.size()),
      is_greedy(row.temperature == 0) {
  const std::int64_t width = std::ssize(elements);
  bool is_spoilt = !(row.temperature >= 0) || std::isnan(steps.top_p) || std::isnan(steps.min_p);
  for (const auto& element : elements) {
    is_spoilt |= std::isnan(element.score);
    max = std::max(max, element.score);
    noise = std::max(noise, 2 * element.noise * eps);
  }
  std::iota(order.begin(), order.end(), 0);
  if (is_spoilt) {
    max = nan;
    return;
  }
  std::ranges::sort(order, std::greater{}, [&](std::int64_t at) {
    return std::tuple(score(at), elements[at].included, -at);
  });
  coldness = is_greedy ? 1 : 1 / row.temperature;
  margin = (16 + 2 * std::log(width)) * eps + 2 * noise * coldness;
  if (!std::isfinite(max)) return;

  const std::int64_t k = is_greedy ? 1 : steps.top_k > 0 ? std::min(steps.top_k, width) : width;
  std::vector<Exact> before{0};
  for (const std::int64_t at : order) before.push_back(before.back() + weight(at));
  const auto keeps = [&](std::int64_t rank, Exact weight, Exact slack) {
    const bool by_p = steps.top_p >= 1 || before[rank] < (steps.top_p + slack) * before[k];
    return rank == 0 || (rank < k && by_p && weight >= steps.min_p * (1 - slack));
  };
  const auto count_above = [&](Exact level) {
    return std::ranges::partition_point(order, [&](std::int64_t at) { return score(at) > level; }) -
           order.begin();
  };
  for (std::int64_t rank = 0; rank < width && score(order[rank]) > -inf; ++rank) {
    const std::int64_t at = order[rank];
    const std::int64_t best = noise == 0 ? rank : count_above(score(at) + noise);
    const std::int64_t worst = noise == 0 ? rank : count_above(score(at) - noise) - 1;
    const Exact slack = steps.min_p > 0 ? bound(-std::log(std::min(steps.min_p, 1.0))) : margin;
    fates[at] = keeps(worst, weight(at), -slack) ? Fate::kept
                : keeps(best, weight(at), slack) ? Fate::either
                                                 : Fate::cut;
  }
}

Exact SortedRow::log_sum(const std::vector<bool>& positions) const {
  Sum rest;
  bool has_first = false;
  for (const std::int64_t at : order) {
    if (positions[at])
      rest.add(std::exchange(has_first, true) ? weight(at) : std::expm1(depth(at)));
  }
  return std::log1p(rest.value());
}

double reference_uniform(const Philox& seed, std::uint64_t row) {
  const auto low = [](std::uint64_t number) { return static_cast<std::uint32_t>(number); };
  const PhiloxWords words =
      philox_4x32_10({low(row), low(row >> 32), low(seed.offset), low(seed.offset >> 32)},
                     {low(seed.seed), low(seed.seed >> 32)});
  return static_cast<double>((std::uint64_t{words[1]} << 32 | words[0]) >> 11) * 0x1p-53;
}

}  // namespace softlight::test
