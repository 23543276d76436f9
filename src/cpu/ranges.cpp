#include "cpu/ranges.hpp"

#include <algorithm>

#include "cpu/records.hpp"

namespace softlight::cpu {

/// Whether skipped rows get an empty range. In a panel with a live row they are normally read
/// anyway, and the kernels give them their `fate`. That fails only if dx then goes through `chain`
/// or a softcap, which could change the value.
bool Ranges::leaves_out_skipped_rows(const Panel& panel) const {
  const Problem& problem = job_.problem;
  if (!may_skip_rows(problem)) return false;
  if (!problem.recipe.is_loss()) return true;  // only a loss's kernels apply `fate`
  const bool chains =
      problem.recipe.is_backward() && (problem.extras.chain != 1 || problem.extras.softcap != 0);
  // With `chains`, true if any row is skipped. Without, true only if all are.
  for (std::int64_t row = 0; row < panel.rows; ++row) {
    if (skips_row(job_, panel, row) == chains) return chains;
  }
  return !chains;
}

void Ranges::load(const Panel& panel) {
  const Problem& problem = job_.problem;
  const Access& access = job_.access;
  const bool skips = leaves_out_skipped_rows(panel);
  are_whole_ = !skips && !problem.has_range();
  if (are_whole_) return;
  for (std::int64_t row = 0; row < panel.rows; ++row) {
    first_[row] = 0;
    end_[row] = problem.width;
    if (problem.has(ops::query)) {
      const std::int64_t query =
          problem.buffers[ops::query].origin + access.row_offset(ops::query, panel, row);
      first_[row] = query + problem.band.lower;
      end_[row] = query + problem.band.upper;
    }
    if (problem.has(ops::lengths)) {
      const std::int64_t length =
          access.integer(ops::lengths, access.row_offset(ops::lengths, panel, row));
      end_[row] = std::min(end_[row], std::max<std::int64_t>(length, 0) - problem.start);
    }
    if (skips && skips_row(job_, panel, row)) end_[row] = 0;
  }
}

Window Ranges::narrow(const Window& window) const {
  std::int64_t first = window.width;
  std::int64_t end = 0;
  for (std::int64_t row = 0; row < window.panel.rows; ++row) {
    const std::int64_t own_first = std::max(first_[row], window.begin);
    const std::int64_t own_end = std::min(end_[row], window.begin + window.width);
    if (own_first >= own_end) continue;
    first = std::min(first, own_first - window.begin);
    end = std::max(end, own_end - window.begin);
  }
  if (end == 0) return {window.panel, window.begin, 0};

  // The span depends on the other rows too. Drop only whole groups, to keep the order of the sums.
  const std::int64_t step = job_.along() ? job_.kernels.lanes : 1;
  const std::int64_t unit = job_.problem.batch_invariant ? step * group_vectors : step;
  first = std::min(first, window.width - step) & -unit;
  end = round_up(end, unit);
  if (end > window.width - step) end = window.width;
  return {window.panel, window.begin + first, end - first};
}

void Ranges::bound(const Window& span, Inclusion& inclusion) {
  const auto within = [&](std::int64_t position) {
    return static_cast<std::int32_t>(std::clamp(position, span.begin, span.begin + span.width) -
                                     span.begin);
  };
  const std::int64_t rows = span.panel.rows;
  bool includes_all = true;
  for (std::int64_t row = 0; row < rows; ++row) {
    first_in_span_[row] = within(first_[row]);
    end_in_span_[row] = within(end_[row]);
    includes_all &= first_in_span_[row] == 0 && end_in_span_[row] == span.width;
  }
  if (includes_all) return;
  for (std::int64_t idle = rows; idle < round_up(rows, job_.kernels.lanes); ++idle) {
    first_in_span_[idle] = end_in_span_[idle] = 0;
  }
  inclusion.first = first_in_span_.data();
  inclusion.end = end_in_span_.data();
}

}  // namespace softlight::cpu
