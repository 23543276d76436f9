#include "cpu/records.hpp"

#include <limits>

#include "core/maths/loss.hpp"

namespace softlight::cpu {
namespace {

std::int64_t class_of(const Job& job, const Panel& panel, std::int64_t row, std::int64_t pick) {
  return job.access.integer(ops::classes, job.access.row_offset(ops::classes, panel, row) +
                                              pick * job.problem.picks.stride);
}

template <class Real>
Real* line_of(Block states, ops::Field field) {
  return static_cast<Real*>(states.data) + static_cast<int>(field) * states.pitch;
}

template <class Real>
void load_shard(const Job& job, const Panel& panel, std::int64_t shard, Block states) {
  const ops::Recipe& recipe = job.problem.recipe;
  std::int64_t place = shard * job.problem.records.shard_stride;
  for (int index = 0; index < ops::all_fields; ++index) {
    const auto field = static_cast<ops::Field>(index);
    const bool is_used = recipe.uses(field);
    Real* line = line_of<Real>(states, field);
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      line[row] = is_used ? static_cast<Real>(record_of<double>(job, panel, row)[place]) : 0;
    }
    place += is_used ? 1 : 0;
  }
}

/// A kernel may count ties apart although the problem's record has no field for them. Adds them to
/// the sum, which must be NaN to mark a row that holds +inf.
template <class Real>
void add_ties_to_sums(const Job& job, const Panel& panel, Block states) {
  const int place = job.problem.recipe.place_of(ops::Field::sum);
  for (std::int64_t row = 0; row < panel.rows; ++row) {
    const bool is_spoilt =
        line_of<Real>(states, ops::Field::max)[row] == std::numeric_limits<Real>::infinity();
    record_of<double>(job, panel, row)[place] += is_spoilt
                                                     ? std::numeric_limits<Real>::quiet_NaN()
                                                     : line_of<Real>(states, ops::Field::ties)[row];
  }
}

}  // namespace

void store_records(const Job& job, const Panel& panel, Block states) {
  const ops::Recipe& recipe = job.problem.recipe;
  with_real(job, [&]<class Real>(Real) {
    int place = 0;
    for (int index = 0; index < ops::all_fields; ++index) {
      const auto field = static_cast<ops::Field>(index);
      if (!recipe.uses(field)) continue;
      for (std::int64_t row = 0; row < panel.rows; ++row) {
        record_of<double>(job, panel, row)[place] = line_of<Real>(states, field)[row];
      }
      ++place;
    }
    if (recipe.reads_scores() && !recipe.counts_ties()) add_ties_to_sums<Real>(job, panel, states);
  });
}

void merge_records(const Job& job, const Panel& panel, const Numbers& numbers, Block states,
                   Block spare) {
  with_real(job, [&]<class Real>(Real) {
    load_shard<Real>(job, panel, 0, states);
    for (std::int64_t shard = 1; shard < job.problem.records.shards; ++shard) {
      load_shard<Real>(job, panel, shard, spare);
      job.recipe.merge(states, spare, panel.rows, numbers);
    }
  });
}

void load_loss_factors(const Job& job, const Panel& panel, Block finishes) {
  job.access.load_row_values(ops::record, panel, finishes, ops::loss_factor_count);
}

bool skips_row(const Job& job, const Panel& panel, std::int64_t row) {
  if (job.problem.recipe.formula == ops::Formula::loss_grad && !job.problem.recipe.ends_rows) {
    return with_real(
        job, [&]<class Real>(Real) { return record_of<Real>(job, panel, row)[fate_place] != 1; });
  }
  if (!job.access.keeps(panel, row)) return true;
  const ops::Picks& picks = job.problem.picks;
  if (!picks.skips_ignored || picks.count == 0) return false;
  for (std::int64_t pick = 0; pick < picks.count; ++pick) {
    if (class_of(job, panel, row, pick) != picks.ignore_index) return false;
  }
  return true;
}

}  // namespace softlight::cpu
