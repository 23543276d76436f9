// A row's loss is a weighted sum of log-probabilities, and has the sum of their errors.
#include "loss/loss_reference.hpp"

#include "support/reference_parts.hpp"

namespace softlight::test {
namespace {

constexpr Allowed open{.open = true};

Values values_of(const HostArrays& arrays, Role role) {
  return arrays.contains(role) ? arrays.at(role).values() : Values{};
}

/// Log-probabilities take the temperatures that softmax takes.
DenseCall scores_of(const LossCase& call) {
  DenseCall scores = call.log_softmax();
  if (call.loss == Loss::log_probs) scores.form = forms::softmax;
  return scores;
}

class LossExpectation {
 public:
  LossExpectation(const LossCase& call, const HostArrays& arrays)
      : call_(call),
        options_(call.options),
        arrays_(arrays),
        arithmetic_(arithmetic_of(call)),
        eps_(format_of(arithmetic_).eps),
        scores_(scores_of(call)),
        rows_(scores_),
        source_(scores_, arrays, rows_, arithmetic_),
        places_(class_places(call)),
        masked_(masked_rows(call, arrays)),
        ignored_(ignored_rows(call, arrays)),
        target_(values_of(arrays, Role::target)),
        weight_(values_of(arrays, Role::weight)),
        grad_(values_of(arrays, Role::grad)) {
    weight_.resize(rows_.width(), 1);
    if (call.one_pass) grad_ = rows_.per_row(arrays, Role::grad, 0);
    for (std::size_t row = 0; row < rows_.count(); ++row) {
      for (const std::int64_t place : masked_[row] ? places_[row] : Shape{})
        target_[place] = static_cast<double>(options_.ignore_index);
    }
    if (!call.is_reduced() || options_.reduction != Reduction::mean) return;
    Sum denominator;
    for (std::size_t row = 0; row < rows_.count(); ++row) {
      if (ignored_[row]) continue;
      const bool has_weight = !places_[row].empty() && !has_bad_class(row);
      denominator.add(has_weight ? weight_[class_at(places_[row][0])] : 1);
    }
    denominator_ = denominator.value();
  }

  void forward(Expected& expected) const {
    std::vector<Allowed>& out = expected[Role::out];
    out.resize(call_.targets == Targets::none ? 0 : count_of(shape_of(call_, Role::out)));
    const Values temperatures =
        rows_.per_row(arrays_, Role::temperature, scores_.options.temperature);
    Sum total;
    Exact error = 0;

    for (std::size_t row = 0; row < rows_.count(); ++row) {
      const RowReference exact = source_.at(row);
      const bool bad = has_bad_class(row);
      if (call_.has(Role::lse)) {
        expected[Role::lse].push_back(
            bad ? open : allow(Role::lse, masked_[row] ? Bounded{} : exact.logsumexp()));
      }
      if (call_.has(Role::entropy)) {
        expected[Role::entropy].push_back(
            bad ? open : allow(Role::entropy, masked_[row] ? Bounded{} : exact.entropy()));
      }
      if (call_.loss == Loss::log_probs) {
        for (const std::int64_t place : places_[row]) {
          const Bounded log_y = is_ignored(place) ? Bounded{}
                                : bad             ? Bounded{nan}
                                                  : exact.log_softmax(class_at(place));
          const bool is_open = temperatures[row] == 0 && !is_ignored(place) && !bad &&
                               is_undecided(exact.softmax(class_at(place)));
          out[place] = is_open ? open : allow(Role::out, log_y);
        }
        continue;
      }
      const std::vector<LossTerm> terms = cross_entropy_terms(row, exact);
      const Bounded loss = bad ? Bounded{nan} : ignored_[row] ? Bounded{} : loss_of(terms, exact);

      total.add(loss.value);
      error += loss.above + 16 * eps_ * std::abs(loss.value);

      if (!call_.is_reduced()) out[row] = allow(Role::out, loss);
    }
    if (!call_.is_reduced()) return;
    Bounded reduced = within(total.value() / denominator_, error / denominator_);
    if (denominator_ == 0) reduced = {scores_.options.empty == Empty::nan ? nan : 0};
    out[0] = is_weightless_mean() ? open : allow(Role::out, reduced);
  }

  void backward(Expected& expected) const {
    const Values grad_lse = rows_.per_row(arrays_, Role::grad_lse, 0);
    const Values grad_entropy = rows_.per_row(arrays_, Role::grad_entropy, 0);
    std::map<Role, SummedGradient> sums;
    for (const auto& [role, array] : arrays_) {
      if (argument_of(role)) sums.try_emplace(role, rows_, role, array.shape());
    }
    const Rounding rounding = rounding_of(scores_.in_place ? Role::x : Role::dx, false);
    std::vector<Allowed>& dx = expected[Role::dx];
    dx.resize(count_of(scores_.shape));
    std::vector<std::size_t> open_rows;
    std::vector<std::size_t> infinite_rows;
    for (std::size_t row = 0; row < rows_.count(); ++row) {
      const RowReference exact = source_.at(row);
      std::vector<LossTerm> terms = upstream_terms(row, exact);
      if (grad_lse[row] != 0) terms.push_back({std::nullopt, grad_lse[row]});
      const bool is_idle = terms.empty() && grad_entropy[row] == 0;
      const std::vector<Bounded> zeros(rows_.width());
      const RowGradients gradients =
          masked_[row] || (ignored_[row] && is_idle && scores_.options.empty == Empty::zero)
              ? RowGradients{zeros, zeros, {}, {}}
              : exact.loss_gradients(terms, grad_entropy[row]);
      // Zero times NaN, and zero over zero.
      const bool is_open = !ignored_[row] && ((is_idle && is_nan(exact)) || is_weightless_mean());
      const bool bad = has_bad_class(row);
      for (std::size_t index = 0; index < rows_.width(); ++index) {
        Allowed& allowed = dx[rows_.place(row, index)];
        allowed = is_open ? open : rounding.allow(gradients.x[index]);
        if (bad) allowed = exact.includes(index) ? Allowed{nan} : open;
      }
      for (auto& [role, sum] : sums) sum.add(row, gradients);
      if (is_open || bad) open_rows.push_back(row);
      const auto is_infinite = [&](const LossTerm& term) {
        return term.index && exact.includes(*term.index) &&
               std::isinf(exact.log_softmax(*term.index).value);
      };
      if (std::ranges::any_of(terms, is_infinite)) infinite_rows.push_back(row);
    }
    for (auto& [role, sum] : sums) {
      sum.leave_open(open_rows);
      // The slope of an infinite loss.
      if (role == Role::grad_temperature) sum.leave_open(infinite_rows);
      expected[role] = sum.allowed(rounding_of(role, false));
    }
  }

 private:
  static bool is_nan(const RowReference& exact) { return std::isnan(exact.entropy().value); }
  /// In a greedy row, rounding may decide whether a score is a maximum.
  static bool is_undecided(const Bounded& y) {
    return y.below == y.value && y.above == 1 - y.value;
  }

  [[nodiscard]] bool is_weightless_mean() const {
    return denominator_ == 0 && std::ranges::count(ignored_, false) > 0;
  }
  [[nodiscard]] bool is_ignored(std::int64_t place) const {
    return target_[place] == static_cast<double>(options_.ignore_index);
  }
  [[nodiscard]] std::size_t class_at(std::int64_t place) const {
    return static_cast<std::size_t>(target_[place]);
  }
  [[nodiscard]] bool has_bad_class(std::size_t row) const {
    return std::ranges::any_of(places_[row], [&](std::int64_t place) {
      return !is_ignored(place) &&
             (target_[place] < 0 || target_[place] >= static_cast<double>(rows_.width()));
    });
  }

  /// The loss is minus their sum. None has a weight of 0, unless it makes a NaN.
  [[nodiscard]] std::vector<LossTerm> cross_entropy_terms(std::size_t row,
                                                          const RowReference& exact) const {
    std::vector<LossTerm> terms;
    if (ignored_[row] || has_bad_class(row)) return terms;
    // The part of a share that is `summed` with the others meets their sum at the peak, after
    // both have been rounded.
    const auto add = [&](std::size_t index, Exact share, Exact summed) {
      // PyTorch's way, 0 times -inf is NaN.
      const bool spoils =
          scores_.options.empty == Empty::nan && std::isinf(exact.log_softmax(index).value);
      if (share * weight_[index] == 0 && !spoils) return;
      terms.push_back(
          {index, share * weight_[index], 32 * eps_ * std::abs(summed * weight_[index])});
    };
    const Exact smoothing = options_.label_smoothing;
    const auto soft = [&](std::size_t index) {
      return places_[row].empty() ? target_[rows_.place(row, index)] : 0;
    };
    Exact included = 0;
    int hot = 0;
    for (std::size_t index = 0; index < rows_.width(); ++index) {
      included += exact.includes(index);
      hot += exact.includes(index) && soft(index) != 0;
    }
    for (std::size_t index = 0; index < rows_.width(); ++index) {
      if (!exact.includes(index) || (!places_[row].empty() && smoothing == 0)) continue;
      const Exact share = (1 - smoothing) * soft(index) + smoothing / included;
      add(index, share, hot > 1 ? share : smoothing / included);
    }
    if (!places_[row].empty()) add(class_at(places_[row][0]), 1 - smoothing, 0);
    return terms;
  }

  [[nodiscard]] Bounded rounded_lse(const RowReference& exact) const {
    const Bounded lse = exact.logsumexp();
    return within(lse.value, lse.below + eps_ * std::abs(lse.value));
  }

  [[nodiscard]] Bounded loss_of(const std::vector<LossTerm>& terms,
                                const RowReference& exact) const {
    if (is_nan(exact)) return {nan};
    // What the weights and the sum add to the errors of the log-probabilities.
    const Exact own_error = (terms.size() > 1 ? 16 : 2) * eps_;
    Sum loss;
    Exact error = 0;
    for (const LossTerm& term : terms) {
      const Bounded log_y = exact.log_softmax(*term.index);
      loss.add(-term.weight * log_y.value);
      error += std::abs(term.weight) * (log_y.above + own_error * std::abs(log_y.value));
    }
    if (options_.z_loss != 0) {
      const Bounded lse = rounded_lse(exact);
      const Exact square = lse.value * lse.value;
      loss.add(options_.z_loss * square);
      error +=
          options_.z_loss * (lse.above * (2 * std::abs(lse.value) + lse.above) + 4 * eps_ * square);
    }
    return within(loss.value(), error);
  }

  /// What comes through `out`.
  [[nodiscard]] std::vector<LossTerm> upstream_terms(std::size_t row,
                                                     const RowReference& exact) const {
    std::vector<LossTerm> terms;
    if (grad_.empty() || ignored_[row] || has_bad_class(row)) return terms;
    if (call_.loss == Loss::log_probs) {
      for (const std::int64_t place : places_[row]) {
        if (!is_ignored(place) && grad_[place] != 0)
          terms.push_back({class_at(place), grad_[place]});
      }
      return terms;
    }
    const Exact upstream = grad_[call_.is_reduced() && !call_.one_pass ? 0 : row] / denominator_;
    if (upstream == 0) return terms;
    terms = cross_entropy_terms(row, exact);
    for (LossTerm& term : terms) {
      term = {term.index, term.weight * -upstream, term.doubt * std::abs(upstream)};
    }
    if (options_.z_loss != 0) {
      const Bounded lse = rounded_lse(exact);
      const Exact slope = 2 * options_.z_loss * upstream;
      terms.push_back({std::nullopt, slope * lse.value, std::abs(slope) * lse.above});
    }
    return terms;
  }

  [[nodiscard]] Rounding rounding_of(Role role, bool ends_in_sum) const {
    return {arithmetic_, arrays_.at(role).dtype(), ends_in_sum};
  }
  [[nodiscard]] Allowed allow(Role role, const Bounded& bounded) const {
    return rounding_of(role, true).allow(bounded);
  }

  const LossCase& call_;
  const LossOptions& options_;
  const HostArrays& arrays_;
  DType arithmetic_;
  Exact eps_;
  DenseCall scores_;
  Rows rows_;
  RowSource source_;
  std::vector<Shape> places_;
  std::vector<bool> masked_;
  std::vector<bool> ignored_;
  Values target_;
  Values weight_;
  Values grad_;
  Exact denominator_ = 1;
};

}  // namespace

Expected expected_of(const LossCase& call, const HostArrays& arrays) {
  Expected expected;
  const LossExpectation expectation(call, arrays);
  expectation.forward(expected);
  if (!call.forward_only) expectation.backward(expected);
  return expected;
}

}  // namespace softlight::test
