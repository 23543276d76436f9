// The building blocks of the references for whole calls.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/reference.hpp"
#include "support/row_reference.hpp"
#include "support/rows.hpp"

namespace softlight::test {

/// Turns a bound on the arithmetic's error into a bound on the stored result.
struct Rounding {
  DType arithmetic;
  DType result;
  /// The result is a sum, whose own rounding the bound does not cover.
  bool ends_in_sum;

  /// The furthest stored value that `limit` allows, going towards `outwards` (an infinity).
  [[nodiscard]] double edge(Exact limit, double outwards) const {
    const double rounded = round_to(result, limit);
    if (ends_in_sum) {
      const double twice = round_to(result, round_to(arithmetic, limit));
      return outwards > 0 ? std::max(rounded, twice) : std::min(rounded, twice);
    }
    const bool out_of_range =
        std::isinf(rounded) || std::abs(rounded) < format_of(result).smallest_normal;
    if (result != arithmetic || out_of_range) return rounded;
    // Here the bound includes the rounding.
    const auto nearest = static_cast<double>(limit);
    const bool beyond = outwards > 0 ? nearest > limit : nearest < limit;
    return beyond ? std::nextafter(nearest, -outwards) : nearest;
  }

  [[nodiscard]] Allowed allow(const Bounded& bounded, double addend = 0) const {
    const Exact value = bounded.value + addend;
    const auto exact = static_cast<double>(value);
    if (!std::isfinite(value)) return {exact, exact, exact};
    // This sum is itself rounded, and may have landed on a tie that the exact one misses.
    const bool inexact = ends_in_sum && bounded.above > 0;
    const Exact doubt = inexact ? std::abs(value) * std::numeric_limits<Exact>::epsilon() : 0;
    return {exact, edge(value - (bounded.below + doubt), -inf),
            edge(value + (bounded.above + doubt), inf)};
  }
};

/// Gives each row of a call its reference.
class RowSource {
 public:
  RowSource(const DenseCall& call, const HostArrays& arrays, const Rows& rows, DType arithmetic)
      : call_(call),
        rows_(rows),
        arithmetic_(arithmetic),
        from_y_(arrays.contains(Role::y)),
        values_(arrays.at(from_y_ ? Role::y : Role::x).values()),
        bias_{rows.per_element(arrays, Role::bias), rows.per_element(arrays, Role::second_bias)},
        included_(included_by(call, arrays)),
        temperatures_(rows.per_row(arrays, Role::temperature, call.options.temperature)),
        sinks_(rows.per_row(arrays, Role::sink, call.options.sink.value_or(-inf))),
        sink_probabilities_(rows.per_row(arrays, Role::saved_sink_probability, 0)) {}

  [[nodiscard]] RowReference at(std::size_t row) const {
    using Source = RowInputs::Source;
    const Options& options = call_.options;
    const Operation forward = call_.form.forward();
    const Source saved = forward == Operation::log_softmax ? Source::log_y : Source::y;
    const double temperature = temperatures_[row];
    const bool allowed = std::isfinite(temperature) &&
                         (temperature > 0 || (temperature == 0 && call_.form.may_be_greedy()));
    return {{.values = rows_.gather(values_, row),
             .source = from_y_ ? saved : Source::x,
             .bias = {rows_.gather(bias_[0], row), rows_.gather(bias_[1], row)},
             .included = rows_.gather(included_, row),
             .scale = forward == Operation::softmin ? -options.scale : options.scale,
             .softcap = options.softcap,
             .temperature = allowed ? temperature : nan,
             .temperature_is_array = call_.has(Role::temperature),
             .sink = sinks_[row],
             .saved_sink_probability = sink_probabilities_[row],
             .empty = options.empty},
            arithmetic_};
  }

 private:
  const DenseCall& call_;
  const Rows& rows_;
  DType arithmetic_;
  bool from_y_;
  Values values_;
  std::array<Values, 2> bias_;
  Values included_;
  Values temperatures_;
  Values sinks_;
  Values sink_probabilities_;
};

/// A gradient that is summed over the axes that its argument broadcasts along.
class SummedGradient {
 public:
  SummedGradient(const Rows& rows, Role role, const Shape& shape)
      : rows_(rows),
        role_(role),
        places_(is_per_row() ? rows.row_places(shape) : rows.element_places(shape)),
        sums_(count_of(shape)),
        errors_(count_of(shape)),
        open_(count_of(shape)) {}

  void add(std::size_t row, const RowGradients& gradients) {
    if (is_per_row()) {
      return add_term(row, role_ == Role::grad_sink ? gradients.sink : gradients.temperature);
    }
    for (std::size_t index = 0; index < rows_.width(); ++index) {
      add_term(rows_.place(row, index), gradients.bias[index]);
    }
  }

  /// Allows anything in the sums that these rows are part of.
  void leave_open(const std::vector<std::size_t>& rows) {
    for (const std::size_t row : rows) {
      for (std::size_t index = 0; index < (is_per_row() ? 1 : rows_.width()); ++index) {
        open_[places_[is_per_row() ? row : rows_.place(row, index)]] = true;
      }
    }
  }

  [[nodiscard]] std::vector<Allowed> allowed(const Rounding& rounding) const {
    std::vector<Allowed> allowed(sums_.size());
    for (std::size_t place = 0; place < sums_.size(); ++place) {
      allowed[place] = rounding.allow({sums_[place].value(), errors_[place], errors_[place]});
      allowed[place].open = open_[place];
    }
    return allowed;
  }

 private:
  [[nodiscard]] bool is_per_row() const { return role_ >= Role::grad_sink; }
  void add_term(std::size_t index, const Bounded& term) {
    sums_[places_[index]].add(term.value);
    errors_[places_[index]] += term.above;
  }

  const Rows& rows_;
  Role role_;
  std::vector<std::int64_t> places_;
  std::vector<Sum> sums_;
  std::vector<Exact> errors_;
  std::vector<bool> open_;
};

}  // namespace softlight::test
