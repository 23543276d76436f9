#include "support/reference.hpp"

#include <algorithm>
#include <cmath>

#include "support/reference_parts.hpp"

namespace softlight::test {
namespace {

Bounded forward_result(const DenseCall& call, const RowReference& row, std::size_t index) {
  return call.form.forward() == Operation::log_softmax ? row.log_softmax(index)
                                                       : row.softmax(index);
}

Bounded scaled(const Bounded& bounded, Exact factor) {
  return {bounded.value * factor, bounded.below * factor, bounded.above * factor};
}

/// Works out all that a call may write.
class Expectation {
 public:
  Expectation(const DenseCall& call, const HostArrays& arrays)
      : call_(call),
        arrays_(arrays),
        arithmetic_(arithmetic_of(arrays)),
        rows_(call),
        source_(call, arrays, rows_, arithmetic_),
        kept_(kept_by(call, arrays)),
        keep_factor_(call.options.dropout == 1 ? 0 : 1 / (1 - Exact{call.options.dropout})) {
    if (call.options.accumulate) addends_ = arrays.at(holder_of(call, Role::out)).values();
    if (call.form.operation != Operation::logsumexp) {
      expected_[Role::out].resize(count_of(call.shape));
    }
  }

  Expected forward() {
    const Role lse_role = call_.form.takes_lse() ? Role::lse : Role::out;
    const Rounding out = rounding_of(Role::out, call_.options.accumulate);
    std::vector<Allowed>& elements = expected_[Role::out];
    if (call_.has(Role::undropped)) expected_[Role::undropped].resize(elements.size());
    for (std::size_t row = 0; row < rows_.count(); ++row) {
      const RowReference exact = source_.at(row);
      if (arrays_.contains(lse_role)) {
        expected_[lse_role].push_back(rounding_of(lse_role, true).allow(exact.logsumexp()));
      }
      if (constexpr Role role = Role::sink_probability; call_.has(role)) {
        expected_[role].push_back(rounding_of(role).allow(exact.sink_probability()));
      }
      for (std::size_t index = 0; index < rows_.width() && call_.form.takes_lse(); ++index) {
        const std::size_t place = rows_.place(row, index);
        Bounded y = forward_result(call_, exact, index);
        if (call_.has(Role::undropped)) {
          expected_[Role::undropped][place] = rounding_of(Role::undropped).allow(y);
        }
        if (!kept_.empty()) y = kept_[place] == 0 ? Bounded{} : scaled(y, keep_factor_);
        elements[place] = out.allow(y, addend(place));
      }
    }
    return std::move(expected_);
  }

  Expected backward() {
    const bool of_lse = !call_.form.takes_lse();
    const Values grad_lse = rows_.per_row(arrays_, of_lse ? Role::grad : Role::grad_lse, 0);
    Values grad = of_lse ? Values(count_of(call_.shape)) : arrays_.at(Role::grad).values();
    for (std::size_t place = 0; place < kept_.size(); ++place) {
      if (kept_[place] == 0) grad[place] = 0;
    }
    std::map<Role, SummedGradient> sums;
    for (const auto& [role, array] : arrays_) {
      if (argument_of(role)) sums.try_emplace(role, rows_, role, array.shape());
    }

    const Rounding out = rounding_of(Role::out, call_.options.accumulate);
    std::vector<Allowed>& elements = expected_[Role::out];
    for (std::size_t row = 0; row < rows_.count(); ++row) {
      const RowReference exact = source_.at(row);
      const Values upstream = rows_.gather(grad, row);
      const RowGradients gradients =
          call_.form.may_be_greedy()
              ? exact.softmax_gradients(upstream, keep_factor_, grad_lse[row])
              : exact.log_softmax_gradients(upstream, grad_lse[row]);
      for (std::size_t index = 0; index < rows_.width(); ++index) {
        const std::size_t place = rows_.place(row, index);
        elements[place] = out.allow(gradients.x[index], addend(place));
      }
      for (auto& [role, sum] : sums) sum.add(row, gradients);
    }
    for (const auto& [role, sum] : sums) expected_[role] = sum.allowed(rounding_of(role));
    return std::move(expected_);
  }

 private:
  [[nodiscard]] Rounding rounding_of(Role role, bool ends_in_sum = false) const {
    return {arithmetic_, arrays_.at(holder_of(call_, role)).dtype(), ends_in_sum};
  }
  [[nodiscard]] double addend(std::size_t place) const {
    return addends_.empty() ? 0 : addends_[place];
  }

  const DenseCall& call_;
  const HostArrays& arrays_;
  DType arithmetic_;
  Rows rows_;
  RowSource source_;
  Values kept_;
  Exact keep_factor_;
  Values addends_;
  Expected expected_;
};

}  // namespace

bool Allowed::admits(double value) const {
  if (open) return true;
  return std::isnan(exact) ? std::isnan(value) : low <= value && value <= high;
}

DType arithmetic_of(const HostArrays& arrays) {
  const auto is_f64 = [](const auto& entry) { return entry.second.dtype() == DType::f64; };
  return std::ranges::any_of(arrays, is_f64) ? DType::f64 : DType::f32;
}

Values forward_values(const DenseCall& call, const HostArrays& arrays) {
  const Rows rows(call);
  const RowSource source(call, arrays, rows, arithmetic_of(arrays));
  Values values(count_of(call.shape));
  for (std::size_t row = 0; row < rows.count(); ++row) {
    const RowReference exact = source.at(row);
    for (std::size_t index = 0; index < rows.width(); ++index) {
      values[rows.place(row, index)] =
          static_cast<double>(forward_result(call, exact, index).value);
    }
  }
  return values;
}

Values sink_probabilities(const DenseCall& call, const HostArrays& arrays) {
  const Rows rows(call);
  const RowSource source(call, arrays, rows, arithmetic_of(arrays));
  Values values(rows.count());
  for (std::size_t row = 0; row < rows.count(); ++row) {
    values[row] = static_cast<double>(source.at(row).sink_probability().value);
  }
  return values;
}

Expected expected_of(const DenseCall& call, const HostArrays& arrays) {
  Expectation expectation(call, arrays);
  return call.form.is_backward() ? expectation.backward() : expectation.forward();
}

}  // namespace softlight::test
