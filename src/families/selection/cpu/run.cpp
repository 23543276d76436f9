// A selection on the CPU. Each thread takes whole rows through all their passes.
#include <cfenv>
#include <optional>

#include "core/axes.hpp"
#include "core/diagnostics.hpp"
#include "core/workspace.hpp"
#include "cpu/parallel_for.hpp"
#include "families/selection/call.hpp"
#include "families/selection/cpu/cut.hpp"

namespace softlight::cpu {
namespace {

using selection::Kind;

/// A cut both compares scores and steps through them by their bits. The two disagree if subnormals
/// are flushed to 0, so this guard turns that mode off for its lifetime.
class KeepSubnormals {
 public:
  KeepSubnormals() {
    const volatile float least = std::numeric_limits<float>::denorm_min();
    if (least != 0) return;
    std::fegetenv(&callers_.emplace());
    std::fesetenv(FE_DFL_ENV);
  }
  KeepSubnormals(const KeepSubnormals&) = delete;
  KeepSubnormals& operator=(const KeepSubnormals&) = delete;
  ~KeepSubnormals() {
    if (callers_) std::fesetenv(&*callers_);
  }

 private:
  std::optional<std::fenv_t> callers_;
};

/// What the threads share.
struct SelectionJob {
  const SelectionCall& call;
  const Kernels& kernels;
  const Access& access;  // to the family's own operands
  const ScoreJob& scores;
  const ScoreJob* bare;  // for a raw log-probability
};

template <class Real>
class SelectionWorker {
 public:
  SelectionWorker(const SelectionJob& job, const SelectionKernels<Real>& kernels)
      : job_(job),
        problem_(job.call.rows),
        settings_(job.call.settings),
        kernels_(kernels),
        row_(job.scores, kernels) {
    if (job.bare != nullptr) bare_.emplace(*job.bare, kernels);
    thread_local Scratch scratch;
    scratch.provide(sizeof(Real), [this](Layout& layout) {
      row_.lay_out(layout);
      if (bare_) bare_->lay_out(layout);
      line_ = static_cast<Real*>(layout.take(1, std::max(row_.room(), max_topk)).data);
    });
  }

  void run(std::int64_t index) {
    panel_ = job_.access.panel(index);
    row_.start(index);
    if (bare_) bare_->start(index);
    for (number_ = 0; number_ < panel_.rows; ++number_) {
      row_.turn_to(number_);
      const selection::Rule<Real> rule = load_rule();
      switch (job_.call.kind) {
        case Kind::sample:
          sample(rule);
          break;
        case Kind::truncate:
          truncate(rule);
          break;
        case Kind::topk:
          choose(rule);
          break;
        case Kind::gradient:
          differentiate(rule);
          break;
      }
    }
  }

 private:
  using Row = CutRow<Real>;
  using Math = typename Row::Math;
  using Element = typename Row::Element;
  using Normaliser = typename Row::Normaliser;
  using Piece = typename Row::Piece;

  [[nodiscard]] ops::RowArray array(ops::Operand operand) const {
    const Buffer& buffer = problem_.buffers[operand];
    const std::int64_t offset = job_.access.row_offset(operand, panel_, number_);
    return {static_cast<char*>(buffer.data) + offset * size_of(buffer.dtype),
            static_cast<ops::Stored>(buffer.dtype)};
  }

  [[nodiscard]] double value_or(ops::Operand operand, double otherwise,
                                std::int64_t offset = 0) const {
    return problem_.has(operand) ? HostMemory::read(array(operand), offset) : otherwise;
  }

  void store(ops::Operand operand, double value, std::int64_t offset = 0) const {
    if (problem_.has(operand)) HostMemory::write(array(operand), offset, value);
  }

  void store_indices(std::span<const Element> elements) const {
    const ops::RowArray indices = array(selection::indices);
    for (std::int64_t offset = 0; const Element& element : elements) {
      HostMemory::write_integer(indices, offset, element.position);
      offset += settings_.index_stride;
    }
  }

  void store_row_results(const Normaliser& own, const Normaliser& whole, Element cut) const {
    if (problem_.has(ops::lse)) store(ops::lse, whole.logsumexp());
    if (!problem_.has(ops::record)) return;
    store(ops::record, own.max, selection::max_field);
    store(ops::record, own.unit(), selection::unit_field);
    store(ops::record, whole.unit(), selection::whole_unit_field);
    store(ops::record, cut.score, selection::lowest_field);
    store(ops::record, static_cast<double>(cut.position), selection::last_field);
  }

  [[nodiscard]] selection::Rule<Real> load_rule() const {
    const auto& [stretch, chain, temperature, min_p] = job_.call.numbers;
    const selection::Numbers<Real> numbers{
        static_cast<Real>(stretch), static_cast<Real>(chain),
        static_cast<Real>(value_or(selection::row_temperature, temperature)),
        static_cast<Real>(value_or(selection::row_min_p, min_p))};
    const bool has_k = problem_.has(selection::row_top_k);
    return selection::make_rule<Math>(
        numbers, has_k ? HostMemory::read_integer(array(selection::row_top_k), 0) : settings_.top_k,
        value_or(selection::row_top_p, settings_.top_p), problem_.width, settings_.may_be_greedy);
  }

  [[nodiscard]] double uniform() const {
    const bool has_own = problem_.buffers[selection::seeds].dtype == DType::i64;
    const auto* stored = reinterpret_cast<const std::uint64_t*>(
        has_own ? array(selection::seeds).data : settings_.seed_on_device);
    const std::int64_t row =
        has_own ? 0
                : job_.access.row_offset(selection::seeds, panel_, number_) + settings_.first_row;
    const std::uint64_t bits =
        stored != nullptr ? selection::uniform(stored[0], row, stored[settings_.seed_stride])
                          : selection::uniform(settings_.seed, row, settings_.offset);
    return static_cast<double>(bits) * 0x1p-64;
  }

  Real survey(const selection::Rule<Real>& rule, std::int64_t k) {
    const Real max = row_.survey(rule.sharpness, k);
    return rule.is_valid ? max : Math::nan();
  }

  void sample(const selection::Rule<Real>& rule) {
    Element drawn{Math::nan(), -1};
    Normaliser normaliser{};
    if (std::isfinite(survey(rule, rule.top_k))) {
      const Element cut = row_.find_cut(rule);
      normaliser = row_.normaliser_of(cut);
      drawn = row_.draw(cut, uniform());
    }
    if (bare_ && drawn.position >= 0) {
      bare_->turn_to(number_);
      bare_->survey(1, 0);
      normaliser = bare_->normaliser_of({});
      drawn.score = static_cast<Real>(
          value_or(ops::source, 0, drawn.position * problem_.row[0].stride[ops::source]));
    }
    store_indices({&drawn, 1});
    if (problem_.has(selection::values))
      store(selection::values, normaliser.value(drawn.score, true, normaliser.constant(true)));
  }

  void truncate(const selection::Rule<Real>& rule) {
    const Real max = survey(rule, rule.top_k);
    const Element cut = std::isfinite(max) ? row_.find_cut(rule) : Element{};
    Normaliser normaliser = row_.normaliser_of(cut);
    normaliser.max = max;
    store_row_results(normaliser, normaliser, cut);
    const Real constant = normaliser.constant(settings_.log);
    row_.write(
        normaliser.value(-Math::infinity(), settings_.log, constant),
        [&](const Piece& piece, Real* to) { row_.emit(piece, cut, settings_.log, constant, to); });
  }

  /// Adds elements of -inf in order, either the included ones or the excluded ones.
  void fill_up(std::vector<Element>& winners, bool with_included) {
    std::int64_t position = 0;
    const auto offer = [&](bool is_wanted) {
      if (is_wanted && std::ssize(winners) < settings_.top_k)
        winners.push_back({-Math::infinity(), position});
      ++position;
    };
    for (std::int64_t tile = 0; tile < row_.tiles() && std::ssize(winners) < settings_.top_k;
         ++tile) {
      const auto [run, begin] = row_.load(tile);
      while (run.count > 0 && position < begin) offer(!with_included);
      for (int place = 0; place < run.count; ++place) {
        offer(row_.includes(place) == with_included && run.scores[place] == -Math::infinity());
      }
    }
    while (!with_included && std::ssize(winners) < settings_.top_k) offer(true);
  }

  void choose(const selection::Rule<Real>& rule) {
    const auto k = static_cast<int>(settings_.top_k);
    const Real max = survey(rule, k);
    std::vector<Element>& winners = std::isnan(max) ? any_winners_ : row_.find_best(k);
    while (std::isnan(max) && std::ssize(winners) < k) winners.push_back({0, std::ssize(winners)});
    const Element cut = std::ssize(winners) == k ? winners.back() : Element{};
    if (std::ssize(winners) < k) {
      fill_up(winners, true);
      fill_up(winners, false);
    }
    store_indices(winners);

    for (int rank = 0; rank < k; ++rank) line_[rank] = winners[rank].score;
    const Weighing<Real> all{max == -Math::infinity() ? 0 : max, rule.sharpness, Element{}.score};
    Normaliser whole{max, rule.sharpness, 0};
    if (!settings_.renormalizes || problem_.has(ops::lse)) whole.rest = row_.normaliser_of({}).rest;
    Normaliser own = whole;
    if (settings_.renormalizes) {
      const Weights sums = kernels_.add_weights({line_, k}, all);
      own.rest = static_cast<Real>(sums.others + (sums.largest - 1));
    }
    kernels_.emit({line_, k}, all, settings_.log, own.constant(settings_.log), line_);
    const ops::RowArray values = array(selection::values);
    job_.kernels.for_dtype(static_cast<DType>(values.type))
        .store({line_, k}, HostMemory::region(values, 0, k, settings_.value_stride));
    store_row_results(own, whole, cut);
  }

  const Real* upstream_of(const Piece& piece) {
    if (problem_.has(ops::grad)) return row_.load_upstream(piece);
    std::fill_n(line_, piece.run.count, Real{0});
    for (int rank = 0; problem_.has(selection::values) && rank < settings_.top_k; ++rank) {
      const std::int64_t position =
          HostMemory::read_integer(array(selection::indices), rank * settings_.index_stride);
      if (position < piece.begin || position >= piece.begin + piece.run.count) continue;
      line_[position - piece.begin] =
          static_cast<Real>(value_or(selection::values, 0, rank * settings_.value_stride));
    }
    return line_;
  }

  void differentiate(const selection::Rule<Real>& rule) {
    const auto recorded = [&](selection::RecordField field) {
      return static_cast<Real>(value_or(ops::record, 0, field));
    };
    const Real max = recorded(selection::max_field);
    const Real unit = recorded(selection::unit_field);
    if (unit == 0)
      return row_.write(
          0, [](const Piece& piece, Real* to) { std::fill_n(to, piece.run.count, Real{0}); });
    const double last = std::fmin(value_or(ops::record, 0, selection::last_field),
                                  static_cast<double>(problem_.width));
    const Element cut{recorded(selection::lowest_field),
                      static_cast<std::int64_t>(std::max(last, -1.0))};

    Pulling<Real> pulling{settings_.log, unit, 0, 0, rule.slope};
    double sum = 0;
    for (std::int64_t tile = 0; tile < row_.tiles(); ++tile) {
      const Piece piece = row_.load(tile);
      const Real* upstream = upstream_of(piece);
      Row::split(piece, cut, [&](Run<Real> run, Real floor, int place) {
        sum += kernels_.add_pulls(run, upstream + place, {max, rule.sharpness, floor}, pulling);
      });
    }
    const Real by_lse =
        static_cast<Real>(value_or(ops::grad_lse, 0)) * recorded(selection::whole_unit_field);
    pulling.of_kept = by_lse - unit * static_cast<Real>(sum);
    pulling.of_others = settings_.renormalizes ? by_lse + unit * 0 : pulling.of_kept;
    row_.write(0, [&](const Piece& piece, Real* to) {
      const Real* upstream = upstream_of(piece);
      Row::split(piece, cut, [&](Run<Real> run, Real floor, int place) {
        kernels_.emit_gradients(run, upstream + place, {max, rule.sharpness, floor}, pulling,
                                to + place);
      });
    });
  }

  const SelectionJob& job_;
  const Problem& problem_;
  const selection::Settings& settings_;
  const SelectionKernels<Real>& kernels_;
  Row row_;
  std::optional<Row> bare_;
  Panel panel_{};
  std::int64_t number_ = 0;  // of the row in its panel
  Real* line_ = nullptr;
  std::vector<Element> any_winners_;  // of a row with a NaN
};

/// The problem in the form that ScoreJob takes.
Problem scores_of(const SelectionCall& call) {
  Problem problem = call.rows;
  if (problem.has(selection::mask_bits)) {
    move_operand(problem, selection::mask_bits, ops::mask);
    problem.row[0].stride[ops::mask] = call.settings.bits_stride;
  }
  for (const ops::Operand operand :
       {selection::seeds, selection::indices, selection::values, ops::grad_lse})
    remove(problem, operand);
  return problem;
}

Problem bare_logits_of(Problem problem) {
  for (const ops::Operand operand : {ops::bias, ops::second_bias, ops::mask, ops::lengths})
    remove(problem, operand);
  problem.coefficients.gain = 1;
  problem.extras.softcap = 0;
  return problem;
}

template <class Real>
void run_panels(const SelectionCall& call, const Context& context, const InstructionSet& set,
                const SelectionKernels<Real>& own) {
  const Kernels& kernels = sizeof(Real) == 8 ? *set.f64 : *set.f32;
  const Problem problem = scores_of(call);
  Plan plan = make_plan(problem, kernels.lanes);
  if (plan.tiles > 1) {
    plan.panel_rows = 1;
    plan.panels = problem.rows;
  }
  const ScoreJob scores(problem, plan, set);
  std::optional<ScoreJob> bare;
  if (call.settings.wants_raw) bare.emplace(bare_logits_of(problem), plan, set);
  const Access access(call.rows, plan, kernels, false);
  const SelectionJob job{call, kernels, access, scores, bare ? &*bare : nullptr};

  constexpr std::int64_t row_overhead = 64;  // in elements
  const std::int64_t elements = std::min(problem.rows, std::int64_t{1} << 30) *
                                (std::min(problem.width, std::int64_t{1} << 30) + row_overhead);
  const int threads = count_threads(context, elements, plan.panels);
  if (prints_plans()) {
    print_plan("cpu", call.describe(),
               set.name + (" panels=" + std::to_string(plan.panels)) +
                   " threads=" + std::to_string(threads));
  }
  parallel_for(context, threads, plan.panels, [&](std::int64_t first, std::int64_t end) {
    const KeepSubnormals mode;
    SelectionWorker<Real> worker(job, own);
    for (std::int64_t panel = first; panel < end; ++panel) worker.run(panel);
  });
}

}  // namespace

void run(const SelectionCall& call, const Context& context, const InstructionSet& set) {
  const SelectionTable& table = SOFTLIGHT_KERNELS_FOR(set.name, selection_kernels);
  with_host_memory([&] {
    if (call.rows.real == DType::f64) return run_panels(call, context, set, table.f64);
    run_panels(call, context, set, table.f32);
  });
}

}  // namespace softlight::cpu
