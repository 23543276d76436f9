#include "cpu/row_ends.hpp"

#include <cstring>
#include <limits>

#include "core/dtype.hpp"
#include "core/maths/row_loss.hpp"
#include "cpu/records.hpp"

namespace softlight::cpu {

RowEnds::RowEnds(const Job& job, const RowOperands& rows, const Elements& elements)
    : job_(job),
      problem_(job.problem),
      rows_(rows),
      elements_(elements),
      lines_{.recipe = job.problem.recipe, .numbers = job.problem.loss} {
  if (problem_.recipe.is_backward() && problem_.has(ops::reduction)) {
    lines_.mean_factor = *static_cast<const double*>(problem_.buffers[ops::reduction].data);
  }
}

void RowEnds::lay_out(Layout& layout, Block finishes) {
  const std::int64_t rows = round_up(job_.plan.panel_rows, job_.kernels.lanes);
  const auto line_for = [&](ops::Operand operand) {
    return problem_.has(operand) ? layout.take(1, rows) : Block{};
  };
  own_scores_ = line_for(ops::classes);
  raw_weights_ = line_for(ops::target_weight);
  lines_.targets = line_for(ops::classes).data;
  lines_.weights = line_for(ops::target_weight).data;
  lines_.kept = line_for(ops::row_mask).data;
  lines_.value = line_for(ops::row_loss).data;
  lines_.entropy = line_for(ops::row_entropy).data;
  lines_.lse = line_for(ops::lse).data;
  lines_.grad_sink = line_for(ops::grad_sink).data;
  lines_.grad_temperature = line_for(ops::grad_temperature).data;
  lines_.finishes = finishes;
  lines_.pick_factors = layout.take(2, rows);
}

template <class Visit>
void RowEnds::for_each_class(const Panel& panel, const Visit& visit) const {
  const Region classes = job_.access.row_values(ops::classes, panel);
  const auto run = [&]<class Integer>(auto zero, Integer /*type*/) {
    const auto* given = static_cast<const Integer*>(classes.data);
    for (std::int64_t row = 0; row < classes.length; ++row) {
      visit(zero, row, std::int64_t{given[row * classes.stride]});
    }
  };
  with_real(job_, [&](auto zero) {
    if (problem_.buffers[ops::classes].dtype == DType::i32) return run(zero, std::int32_t{});
    run(zero, std::int64_t{});
  });
}

/// Gathers the class weights in their stored type, and then converts them together.
void RowEnds::load_weights(const Panel& panel) const {
  const Buffer& buffer = problem_.buffers[ops::target_weight];
  const std::int64_t stride = problem_.picks.weight_stride;
  const auto width = static_cast<std::uint64_t>(problem_.width);
  const auto gather = [&]<class Word>(Word /*type*/) {
    for_each_class(panel, [&](auto /*zero*/, std::int64_t row, std::int64_t given) {
      Word word = 0;
      if (static_cast<std::uint64_t>(given) < width) {
        std::memcpy(&word, static_cast<const Word*>(buffer.data) + given * stride, sizeof word);
      }
      std::memcpy(static_cast<Word*>(raw_weights_.data) + row, &word, sizeof word);
    });
  };
  const int size = size_of(buffer.dtype);
  size == 2   ? gather(std::uint16_t{})
  : size == 4 ? gather(std::uint32_t{})
              : gather(std::uint64_t{});
  job_.kernels.for_dtype(buffer.dtype)
      .load({raw_weights_.data, 1, 0, panel.rows, 1}, {lines_.weights, raw_weights_.pitch});
}

void RowEnds::start(const Panel& panel, Block scores) {
  lines_.rows = panel.rows;
  if (problem_.has(ops::classes)) {
    const LossKernels& kernels = job_.kernels.loss;
    const bool narrow = problem_.buffers[ops::classes].dtype == DType::i32;
    (narrow ? kernels.load_i32_targets : kernels.load_i64_targets)(
        job_.access.row_values(ops::classes, panel), problem_.picks.ignore_index, lines_.targets);
    lines_.scores = (scores.data != nullptr ? scores : own_scores_).data;
  }
  if (problem_.has(ops::target_weight)) load_weights(panel);
  if (lines_.kept != nullptr) job_.access.load_row_values(ops::row_mask, panel, {lines_.kept, 0});
  if (!problem_.recipe.is_backward()) return;
  if (lines_.value != nullptr) job_.access.load_row_values(ops::row_loss, panel, {lines_.value, 0});
  if (lines_.entropy != nullptr) {
    job_.access.load_row_values(ops::row_entropy, panel, {lines_.entropy, 0});
  }
}

bool RowEnds::compares(const Window& span) const {
  return !job_.along() && span.width == problem_.width && span.width <= 2 * job_.kernels.lanes;
}

void RowEnds::fetch_scores(const Window& window, const Window& span, Block scores) const {
  if (!problem_.has(ops::classes)) return;
  const Panel& panel = window.panel;
  const bool includes_all = span.width == window.width && !elements_.span_excludes();
  if (compares(span) && includes_all) {
    return job_.kernels.loss.pick_across({panel.rows, span.width, scores, {lines_.scores, 0}},
                                         lines_.targets);
  }
  for_each_class(panel, [&]<class Real>(Real /*zero*/, std::int64_t row, std::int64_t given) {
    if (!holds(window, given)) return;
    const std::int64_t position = given - span.begin;
    const bool included =
        includes_all || (holds(span, given) && elements_.includes<Real>(row, position));
    static_cast<Real*>(lines_.scores)[row] =
        recorded_pick(included, included ? job_.element<Real>(scores, row, position) : 0);
  });
}

void RowEnds::load_recorded_scores(const Panel& panel) const {
  if (!problem_.has(ops::classes)) return;
  const int place = problem_.recipe.field_count();
  with_real(job_, [&]<class Real>(Real /*zero*/) {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      static_cast<Real*>(lines_.scores)[row] =
          static_cast<Real>(record_of<double>(job_, panel, row)[place]);
    }
  });
}

void RowEnds::store(const Panel& panel, Block states) {
  const auto store_line = [&](ops::Operand operand, void* line) {
    if (line != nullptr) job_.access.store_row_values(operand, panel, {line, 0});
  };
  if (problem_.recipe.is_backward()) {
    if (lines_.grad_sink != nullptr || lines_.grad_temperature != nullptr) find_factors(states);
    store_line(ops::grad_sink, lines_.grad_sink);
    store_line(ops::grad_temperature, lines_.grad_temperature);
    return record(panel, states);
  }
  lines_.states = states;
  if (problem_.has(ops::reduction)) {
    lines_.terms = static_cast<double*>(problem_.buffers[ops::reduction].data) +
                   ops::LossTerms<double>::count * panel.index;
  }
  job_.kernels.loss.end_rows(lines_, rows_.numbers());
  store_line(ops::row_loss, lines_.value);
  store_line(ops::row_entropy, lines_.entropy);
  store_line(ops::lse, lines_.lse);
  record(panel, states);
}

void RowEnds::record(const Panel& panel, Block states) const {
  if (!problem_.has(ops::record) || problem_.recipe.stage == ops::Stage::finish) return;
  store_records(job_, panel, states);
  if (!problem_.has(ops::classes)) return;
  const int place = problem_.recipe.field_count();
  for_each_class(panel, [&]<class Real>(Real /*zero*/, std::int64_t row, std::int64_t given) {
    // The score of an ignored target may never have been fetched.
    const bool is_ignored = given == problem_.picks.ignore_index || !job_.access.keeps(panel, row);
    record_of<double>(job_, panel, row)[place] =
        is_ignored ? 0 : static_cast<const Real*>(lines_.scores)[row];
  });
}

void RowEnds::find_factors(Block states) {
  lines_.states = states;
  job_.kernels.loss.end_rows(lines_, rows_.numbers());
}

void RowEnds::apply(const Window& span, Block gradients) const {
  const Block factors = lines_.pick_factors;
  if (const Block slopes = elements_.slopes(); slopes.data != nullptr) {
    // A row that is not live may hold anything, which must not reach dx through the cap's slope.
    with_real(job_, [&]<class Real>(Real /*zero*/) {
      const Real* fates = static_cast<const Real*>(lines_.finishes.data) +
                          (ops::loss_factor_count - 1) * lines_.finishes.pitch;
      for (std::int64_t row = 0; row < span.panel.rows; ++row) {
        for (std::int64_t position = 0; fates[row] == 0 && position < span.width; ++position) {
          job_.element<Real>(slopes, row, position) = 0;
        }
      }
    });
  }
  if (!problem_.has(ops::classes)) return;
  if (compares(span)) {
    return job_.kernels.loss.apply_across({span.panel.rows, span.width, factors, gradients},
                                          lines_.targets);
  }
  for_each_class(span.panel, [&]<class Real>(Real /*zero*/, std::int64_t row, std::int64_t given) {
    if (!holds(span, given)) return;
    const Real* own = static_cast<const Real*>(factors.data) + row;
    Real& gradient = job_.element<Real>(gradients, row, given - span.begin);
    gradient = ops::PickFactor<Real>{own[0], own[factors.pitch]}.applied_to(gradient);
  });
}

}  // namespace softlight::cpu
