#include "cpu/picks.hpp"

#include <limits>

#include "cpu/records.hpp"

namespace softlight::cpu {
namespace {

/// Calls `visit(pick, position)` for a row. Positions are unsigned, so that any class outside this
/// shard is past its end.
template <class Visit>
void for_each_pick(const Job& job, const Panel& panel, std::int64_t row, const Visit& visit) {
  const Buffer& buffer = job.problem.buffers[ops::classes];
  const ops::Picks picks = job.problem.picks;
  const auto start = static_cast<std::uint64_t>(job.problem.start);
  const auto run = [&](const auto* classes) {
    classes += job.access.row_offset(ops::classes, panel, row);
#pragma GCC unroll 4
    for (std::int64_t pick = 0; pick < picks.count; ++pick) {
      visit(pick, static_cast<std::uint64_t>(std::int64_t{classes[pick * picks.stride]}) - start);
    }
  };
  if (buffer.dtype == DType::i32) return run(static_cast<const std::int32_t*>(buffer.data));
  run(static_cast<const std::int64_t*>(buffer.data));
}

double* recorded_scores(const Job& job, const Panel& panel, std::int64_t row) {
  return record_of<double>(job, panel, row) + job.problem.recipe.field_count();
}

/// Calls `visit(position, factor)` for the picks in `span` of a row that is live.
template <class Real, class Visit>
void for_each_factor(const Job& job, const Window& span, std::int64_t row, const Visit& visit) {
  const Real* factors = record_of<Real>(job, span.panel, row);
  if (factors[fate_place] != 1) return;
  for_each_pick(job, span.panel, row, [&](std::int64_t pick, std::uint64_t position) {
    if (!holds(span, position)) return;
    const Real* own = factors + ops::pick_factor_place(pick);
    visit(static_cast<std::int64_t>(position) - span.begin, ops::PickFactor<Real>{own[0], own[1]});
  });
}

/// A table of factors holds the rows' `kept`, and then their `added`.
Block added_of(const Job& job, Block table) {
  return job.access.shifted(table, job.plan.panel_rows * table.pitch);
}

}  // namespace

void record_picks(const Job& job, const Elements& elements, const Window& window,
                  const Window& span, Block scores) {
  const Panel& panel = window.panel;
  const Window whole{panel, 0, job.problem.width};
  with_real(job, [&]<class Real>(Real) {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      double* recorded = recorded_scores(job, panel, row);
      for_each_pick(job, panel, row, [&](std::int64_t pick, std::uint64_t position) {
        if (!holds(window, position) && (window.begin != 0 || holds(whole, position))) return;
        const auto at = static_cast<std::int64_t>(position - span.begin);
        const bool included = holds(span, position) && elements.includes<Real>(row, at);
        recorded[pick] = recorded_pick(included, included ? job.element<Real>(scores, row, at) : 0);
      });
    }
  });
}

void apply_pick_factors(const Job& job, const Elements& elements, const Window& span,
                        Block gradients) {
  with_real(job, [&]<class Real>(Real) {
    for (std::int64_t row = 0; row < span.panel.rows; ++row) {
      for_each_factor<Real>(job, span, row, [&](std::int64_t at, ops::PickFactor<Real> factor) {
        if (!elements.includes<Real>(row, at)) return;
        Real& gradient = job.element<Real>(gradients, row, at);
        gradient = factor.applied_to(gradient);
      });
    }
  });
}

void tabulate_scores(const Job& job, const Elements& elements, const Window& window,
                     const Window& span, Block scores, Block table) {
  const std::int64_t rows = window.panel.rows;
  const PerRow excluded{std::numeric_limits<double>::quiet_NaN()};
  if (span.width < window.width) {
    job.kernels.along.fill({rows, window.width, {}, job.access.shifted(table, window.begin)},
                           excluded);
  }
  if (span.width == 0) return;
  const Block place = job.access.shifted(table, span.begin);
  job.kernels.loss.record_along({rows, span.width, scores, place});
  if (!elements.span_excludes()) return;
  job.kernels.along.adjust({rows, span.width, place, place},
                           {.inclusion = elements.inclusion(), .fill = excluded});
}

void record_tabled_picks(const Job& job, const Panel& panel, Block table) {
  const Window whole{panel, 0, job.problem.width};
  with_real(job, [&]<class Real>(Real) {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const Real* scores = &job.element<Real>(table, row, 0);
      double* recorded = recorded_scores(job, panel, row);
      for_each_pick(job, panel, row, [&](std::int64_t pick, std::uint64_t position) {
        recorded[pick] = holds(whole, position) ? scores[position] : recorded_pick<Real>(false, 0);
      });
    }
  });
}

/// The factor of a class that is excluded changes nothing, since it has no share.
void tabulate_factors(const Job& job, const Panel& panel, Block table) {
  const Window whole{panel, 0, job.problem.width};
  job.kernels.along.fill({panel.rows, whole.width, {}, table}, {1});
  job.kernels.along.fill({panel.rows, whole.width, {}, added_of(job, table)}, {-0.0});
  with_real(job, [&]<class Real>(Real) {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      Real* kept = &job.element<Real>(table, row, 0);
      Real* added = &job.element<Real>(added_of(job, table), row, 0);
      for_each_factor<Real>(job, whole, row, [&](std::int64_t at, ops::PickFactor<Real> factor) {
        if (factor.kept == 0) kept[at] = 0;
        added[at] = factor.applied_to(added[at]);
      });
    }
  });
}

void apply_tabled_factors(const Job& job, const Window& span, Block table, Block gradients) {
  if (span.width == 0) return;
  const Block kept = job.access.shifted(table, span.begin);
  job.kernels.along.adjust({span.panel.rows, span.width, gradients, gradients},
                           {.slopes = kept, .bias = added_of(job, kept)});
}

}  // namespace softlight::cpu
