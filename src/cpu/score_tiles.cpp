#include "cpu/score_tiles.hpp"

#include <cstring>
#include <limits>

namespace softlight::cpu {
namespace {

template <class Real>
Fills copy_fills(Block fills, std::int64_t rows, const Numbers& /*numbers*/, void* to) {
  std::memset(to, 0, rows * sizeof(Real));
  if (fills.data != nullptr) std::memcpy(to, fills.data, rows * sizeof(Real));
  return {.are_emitted = false, .are_zero = fills.data == nullptr};
}

/// In any other stage, Access would leave 16-bit values for the dense kernels to convert.
Problem in_finish_stage(Problem problem) {
  problem.recipe.stage = ops::Stage::finish;
  return problem;
}

Plan with_row(Plan plan, const AxisList& row) {
  plan.row = row;
  return plan;
}

}  // namespace

ScoreJob::ScoreJob(const Problem& problem, const Plan& plan, const InstructionSet& set)
    : kernels_(problem.real == DType::f64 ? *set.f64 : *set.f32),
      problem_(in_finish_stage(problem)),
      plan_(with_row(plan, problem.row)),
      recipe_{},
      access_(problem_, plan_, kernels_, set.has_distant_cache),
      job_{problem_, plan_, kernels_, recipe_, access_, set.has_distant_cache} {
  recipe_.padding = -std::numeric_limits<double>::infinity();
  recipe_.excluded = problem.real == DType::f64 ? copy_fills<double> : copy_fills<float>;
}

ScoreTiles::~ScoreTiles() {
  if (job_.access.streams()) job_.kernels.fence();
}

void ScoreTiles::lay_out(Layout& layout) {
  const auto [lines, pitch] = tile_buffer(job_.plan, job_.kernels.lanes);
  source_ = layout.take(lines, pitch);
  if (job_.problem.has(ops::grad)) grad_ = layout.take(lines, pitch);
  if (job_.problem.has(ops::out)) results_ = layout.take(lines, pitch);
  rows_.lay_out(layout);
  elements_.lay_out(layout, lines, pitch);
}

const Panel& ScoreTiles::start(std::int64_t index) {
  panel_ = job_.access.panel(index);
  rows_.load(panel_);
  elements_.start(panel_);
  loaded_.reset();
  return panel_;
}

const ScoreTiles::Loaded& ScoreTiles::load(std::int64_t tile) {
  if (loaded_ && job_.plan.tiles == 1) return *loaded_;
  const Window window = job_.access.window(panel_, tile);
  const Window span = elements_.open(window);
  const Block scores = span.width > 0 ? elements_.load_source(span, source_) : source_;
  return loaded_.emplace(Loaded{window, span, scores, job_.access.prefetch(ops::source, span)});
}

Block ScoreTiles::load_grad() {
  const Window& span = loaded_.value().span;
  return span.width > 0 ? job_.access.load(ops::grad, span, grad_) : grad_;
}

Block ScoreTiles::results() const {
  const auto& [window, span, scores, next] = loaded_.value();
  return job_.access.part_of(job_.access.place_for_results(window, results_), window, span);
}

void ScoreTiles::store(Block fills) {
  const auto& [window, span, scores, next] = loaded_.value();
  const Block results = job_.access.place_for_results(window, results_);
  elements_.conclude(window, span, results, fills, source_);
  job_.kernels.clear(job_.access.store_results(window, results, source_));
}

}  // namespace softlight::cpu
