// A divergence on the CPU. Each thread takes whole panels through all passes, while they are in its
// cache.
#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/parallel_for.hpp"
#include "cpu/records.hpp"
#include "cpu/score_tiles.hpp"
#include "cpu/total.hpp"
#include "families/divergence/call.hpp"
#include "families/divergence/cpu/kernels.hpp"

namespace softlight::cpu {
namespace {

constexpr int record_size = ops::DivergenceRecord<double>::size;

template <class Real>
class DivergenceWorker {
 public:
  DivergenceWorker(const DivergenceCall& call, const DivergenceKernels& kernels,
                   const ScoreJob& student, const ScoreJob& teacher)
      : call_(call), kernels_(kernels), job_(student.job()), student_(student), teacher_(teacher) {
    lines_.numbers = call.numbers;
    lines_.mean_factor =
        call.mean_factor == nullptr ? 1 : *static_cast<const double*>(call.mean_factor);
    thread_local Scratch scratch;
    scratch.provide(sizeof(Real), [this](Layout& layout) { lay_out(layout); });
  }

  /// Runs one panel. Returns its terms of the total, if the call has one.
  LossTerms run(std::int64_t index) {
    const Panel& panel = student_.start(index);
    teacher_.start(index);
    const Numbers& numbers = student_.numbers();
    lines_.rows = panel.rows;
    lines_.coldness = {numbers.shared.sharpness, numbers.sharpness};
    lines_.upstream = numbers.grad_lse;
    if (call_.rows.recipe.stage == ops::Stage::finish) {
      for_each_field(panel, [](Real& field, double stored) { field = static_cast<Real>(stored); });
    } else {
      summarise();
    }
    const LossTerms terms = call_.measures() ? measure(panel) : LossTerms{};
    if (call_.writes_gradients() && call_.rows.width > 0) emit();
    return terms;
  }

 private:
  static constexpr Real none = -std::numeric_limits<Real>::infinity();

  void lay_out(Layout& layout) {
    student_.lay_out(layout);
    teacher_.lay_out(layout);
    const std::int64_t rows = round_up(job_.plan.panel_rows, job_.kernels.lanes);
    const auto wide_line = [&] {
      return static_cast<double*>(layout.take(sizeof(Real) == 8 ? 1 : 2, rows).data);
    };
    lines_.records = layout.take(record_size, rows);
    lines_.sums = {wide_line(), wide_line()};
    earlier_pivots_ = static_cast<Real*>(layout.take(2, rows).data);
    lines_.witness = layout.take(1, rows).data;
    lines_.values = layout.take(1, rows).data;
  }

  template <class Visit>
  void for_each_field(const Panel& panel, const Visit& visit) const {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      double* stored = record_of<double>(job_, panel, row);
      for (int place = 0; place < record_size; ++place) {
        visit(static_cast<Real*>(lines_.records.data)[place * lines_.records.pitch + row],
              stored[place]);
      }
    }
  }

  TilePair load(std::int64_t tile) {
    const ScoreTiles::Loaded& own = student_.load(tile);
    const ScoreTiles::Loaded& other = teacher_.load(tile);
    return {own.span.width, {own.scores, other.scores}, {own.next, other.next}, {}};
  }

  void clear_sums() const {
    std::fill_n(lines_.sums.student, lines_.records.pitch, 0.0);
    std::fill_n(lines_.sums.teacher, lines_.records.pitch, 0.0);
  }

  /// The student's line, and then the teacher's.
  [[nodiscard]] Real* pivots() const { return static_cast<Real*>(lines_.records.data); }

  void follow_pivots() const {
    const auto follow = [&](std::int64_t first, double stretch, double* sums) {
      const auto* each = static_cast<const Real*>(lines_.coldness.each);
      for (std::int64_t row = 0; row < lines_.rows; ++row) {
        const double fall = double{earlier_pivots_[first + row]} - pivots()[first + row];
        if (fall < 0)
          sums[row] *=
              std::exp(fall * stretch * (each != nullptr ? each[row] : lines_.coldness.all));
      }
    };
    follow(0, lines_.numbers.sides.student.stretch, lines_.sums.student);
    follow(lines_.records.pitch, lines_.numbers.sides.teacher.stretch, lines_.sums.teacher);
  }

  void summarise() {
    std::fill_n(pivots(), 2 * lines_.records.pitch, none);
    clear_sums();
    for (std::int64_t tile = 0; tile < job_.plan.tiles; ++tile) {
      const TilePair pair = load(tile);
      if (pair.width == 0) continue;
      std::copy_n(pivots(), 2 * lines_.records.pitch, earlier_pivots_);
      kernels_.raise(pair, lines_);
      if (tile > 0) follow_pivots();
      kernels_.add_weights(pair, lines_);
    }
    kernels_.start_records(lines_);
  }

  LossTerms measure(const Panel& panel) {
    clear_sums();
    std::fill_n(static_cast<Real*>(lines_.witness), lines_.records.pitch, none);
    for (std::int64_t tile = 0; tile < job_.plan.tiles; ++tile) {
      if (const TilePair pair = load(tile); pair.width > 0) kernels_.add_terms(pair, lines_);
    }
    kernels_.end_records(lines_);
    if (call_.rows.has(ops::record))
      for_each_field(panel, [](Real field, double& stored) { stored = field; });
    if (call_.rows.has(ops::lse)) job_.access.store_row_values(ops::lse, panel, {lines_.values, 0});
    if (!call_.has_total()) return {};
    return add_up(0, panel.rows, [&](std::int64_t row) {
      const double value = static_cast<const Real*>(lines_.values)[row];
      return LossTerms{value, job_.access.keeps(panel, row) ? 1.0 : 0.0,
                       value * LossTerms::shrinkage};
    });
  }

  void emit() {
    const ops::Both<bool> wanted{call_.rows.has(ops::out), call_.rows.has(ops::side)};
    for (std::int64_t tile = 0; tile < job_.plan.tiles; ++tile) {
      TilePair pair = load(tile);
      if (wanted.student) pair.results.student = student_.results();
      if (wanted.teacher) pair.results.teacher = teacher_.results();
      if (pair.width > 0) kernels_.emit(pair, lines_);
      if (wanted.student) student_.store();
      if (wanted.teacher) teacher_.store();
    }
  }

  const DivergenceCall& call_;
  const DivergenceKernels& kernels_;
  const Job& job_;
  ScoreTiles student_;
  ScoreTiles teacher_;
  DivergenceLines lines_{};
  Real* earlier_pivots_ = nullptr;
};

/// Returns the terms of each panel, if the call has a total.
template <class Real>
std::vector<LossTerms> run_panels(const DivergenceCall& call, const Context& context,
                                  const InstructionSet& set) {
  constexpr bool in_f64 = sizeof(Real) == 8;
  constexpr std::int64_t softmaxes_as_dear = 4;
  const Problem& rows = call.rows;
  const Plan plan = make_plan(rows, (in_f64 ? set.f64 : set.f32)->lanes);
  const ScoreJob student(call.side(false), plan, set);
  const ScoreJob teacher(call.side(true), plan, set);
  const DivergenceKernels& kernels =
      SOFTLIGHT_KERNELS_FOR(set.name, divergence_kernels)(call.kind, plan.lanes, in_f64);
  const std::int64_t elements =
      std::min(rows.rows * std::max<std::int64_t>(rows.width, 1), std::int64_t{1} << 40);
  const int threads = count_threads(context, elements * softmaxes_as_dear, plan.panels);
  if (prints_plans()) {
    print_plan("cpu", call.describe(),
               set.name + (" panels=" + std::to_string(plan.panels)) +
                   " threads=" + std::to_string(threads));
  }
  std::vector<LossTerms> terms(call.has_total() ? plan.panels : 0);
  parallel_for(context, threads, plan.panels, [&](std::int64_t first, std::int64_t end) {
    DivergenceWorker<Real> worker(call, kernels, student, teacher);
    for (std::int64_t panel = first; panel < end; ++panel) {
      const LossTerms own = worker.run(panel);
      if (call.has_total()) terms[panel] = own;
    }
  });
  return terms;
}

}  // namespace

void run(const DivergenceCall& call, const Context& context, const InstructionSet& set) {
  std::vector<LossTerms> terms;
  with_host_memory([&] {
    if (call.rows.rows == 0) return;
    terms =
        (call.rows.real == DType::f64 ? run_panels<double> : run_panels<float>)(call, context, set);
  });
  if (call.has_total()) add_groups(call.total, terms.data(), std::ssize(terms));
}

}  // namespace softlight::cpu
