// What passes between the two stages of a loss or of a sharded call: each row's `record`.
#pragma once

#include <cstdint>
#include <limits>

#include "core/maths/loss.hpp"
#include "cpu/elements.hpp"
#include "cpu/job.hpp"

namespace softlight::cpu {

/// The place of LossFactors::fate, which is 1 for a live row.
inline constexpr int fate_place = ops::loss_factor_count - 1;

/// Calls `body` with a 0 of the arithmetic's type.
template <class Body>
auto with_real(const Job& job, Body body) {
  return job.problem.real == DType::f64 ? body(0.0) : body(0.0F);
}

template <class Number>
Number* record_of(const Job& job, const Panel& panel, std::int64_t row) {
  return static_cast<Number*>(job.problem.buffers[ops::record].data) +
         job.access.row_offset(ops::record, panel, row);
}

/// Whether `position`, which may be any number, lies in the window.
inline bool holds(const Window& window, std::uint64_t position) {
  return position - window.begin < static_cast<std::uint64_t>(window.width);
}

template <class Real>
Real recorded_pick(bool included, Real score) {
  struct Math {
    static Real constant(double value) { return static_cast<Real>(value); }
    static Real nan() { return std::numeric_limits<Real>::quiet_NaN(); }
  };
  return ops::recorded_pick<Math, Real>(included, score);
}

/// Writes the fields that the problem's recipe uses, from the states of whole rows.
void store_records(const Job& job, const Panel& panel, Block states);

/// Merges each row's records into `states`, in order. `spare` has room for as many.
void merge_records(const Job& job, const Panel& panel, const Numbers& numbers, Block states,
                   Block spare);

/// Gives the Finish of each row of a loss's gradient.
void load_loss_factors(const Job& job, const Panel& panel, Block finishes);

/// Whether a loss has no use for a row's elements.
bool skips_row(const Job& job, const Panel& panel, std::int64_t row);

}  // namespace softlight::cpu
