#include "cpu/columns.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

#include "core/diagnostics.hpp"
#include "core/dtype.hpp"
#include "core/integers.hpp"
#include "cpu/parallel_for.hpp"
#include "cpu/scratch.hpp"

namespace softlight::cpu {
namespace {

constexpr std::array operands{ops::source, ops::grad, ops::out};

/// The columns that one row spans: with two row axes, the first may be a few neighbouring columns.
std::int64_t fold_of(const Problem& problem) {
  return problem.row.size() == 1 ? 1 : problem.row[0].size;
}

const Axis& lines_of(const Problem& problem) { return problem.row[problem.row.size() - 1]; }

bool lies_in_columns(const Problem& problem) {
  return problem.row.size() <= 2 && std::ranges::all_of(operands, [&](ops::Operand operand) {
           return !problem.has(operand) ||
                  (problem.buffers[operand].dtype == problem.buffers[ops::out].dtype &&
                   problem.batch[0].stride[operand] == fold_of(problem) &&
                   (problem.row.size() == 1 || problem.row[0].stride[operand] == 1));
         });
}

bool suits_sweeping(const Problem& problem, int lanes) {
  const std::int64_t fold = fold_of(problem);
  const std::int64_t lines = lines_of(problem).size;
  // Other layouts add a row up in the same order only while it is short.
  if (problem.batch_invariant && (fold > 1 || !has_short_rows(problem, lanes))) return false;
  // Folding costs as much as a few lines.
  if (fold > 1 && (fold > tuning::most_folded_columns || lines < tuning::least_folded_lines))
    return false;
  return lines > 0 && problem.batch[0].size * fold >= lanes;
}

// Short rows, which are all that `batch_invariant` lets through, are never cut.
static_assert(2 * tuning::least_band_lines >= tuning::short_row_vectors * cache_line_bytes / 4);
static_assert(tuning::few_lines <= group_vectors);

std::int64_t count_bands(std::int64_t lines, std::int64_t blocks, std::int64_t block_columns) {
  const std::int64_t strips = blocks * ceil_divide(block_columns, tuning::shared_columns);
  const std::int64_t to_share =
      strips >= tuning::ample_strips
          ? 1
          : std::min(tuning::banded_strips / strips, lines / tuning::least_band_lines);
  return std::max(to_share, ceil_divide(lines, most_swept_lines));
}

Block shifted(Block block, std::int64_t numbers, DType real) {
  return {static_cast<std::byte*>(block.data) + numbers * size_of(real), block.pitch};
}

}  // namespace

std::optional<Columns> Columns::of(const Problem& problem, const Kernels& kernels) {
  if (!lies_in_columns(problem) || !has_only_simple_options(problem) || problem.has(ops::bias) ||
      problem.has(ops::grad_lse) || !suits_sweeping(problem, kernels.lanes)) {
    return {};
  }
  const auto choose = kernels.for_recipe(problem.recipe).sweep;
  const SweepKernel kernel = choose != nullptr ? choose(problem.buffers[ops::out].dtype) : nullptr;
  if (kernel == nullptr) return {};
  return Columns(problem, kernels, kernel);
}

Columns::Columns(const Problem& problem, const Kernels& kernels, SweepKernel kernel)
    : problem_(problem),
      kernels_(kernels),
      kernel_(kernel),
      lines_(lines_of(problem)),
      fold_(fold_of(problem)),
      blocks_(problem.rows / problem.batch[0].size),
      block_columns_(problem.batch[0].size * fold_),
      piece_columns_(ceil_divide(tuning::piece_columns, fold_) * fold_),
      band_pieces_(std::max<std::int64_t>(block_columns_ / piece_columns_, 1)),
      band_lines_(ceil_divide(lines_.size, count_bands(lines_.size, blocks_, block_columns_))),
      bands_(ceil_divide(lines_.size, band_lines_)) {}

bool Columns::streams() const {
  const std::int64_t line = cache_line_bytes / size_of(problem_.real);
  const auto keeps_alignment = [&](const Axis& axis) { return axis.stride[ops::out] % line == 0; };
  const auto address = reinterpret_cast<std::uintptr_t>(problem_.buffers[ops::out].data);
  return outgrows_caches(problem_) && !writes_in_place(problem_) && fold_ == 1 &&
         address % cache_line_bytes == 0 && keeps_alignment(lines_) &&
         std::all_of(problem_.batch.begin() + 1, problem_.batch.end(), keeps_alignment);
}

bool Columns::suits_strips() const {
  // A logarithm has a long latency, so many of them overlap better in a loop of their own.
  const bool waits = problem_.recipe.formula == ops::Formula::log_softmax &&
                     block_columns_ >= tuning::shared_columns;
  return lines_.size <= tuning::few_lines && fold_ == 1 && !waits;
}

void Columns::run(const Context& context, const InstructionSet& set) const {
  const std::int64_t pieces = blocks_ * bands_ * band_pieces_;
  const int threads = count_threads(context, problem_.rows * problem_.width, pieces);
  Sweep sweep{};
  sweep.fold = fold_;
  sweep.run_columns =
      std::max<std::int64_t>(tuning::sweep_run_bytes / size_of(problem_.real) / piece_columns_, 1) *
      piece_columns_;
  sweep.streams = streams();
  sweep.takes_strips = !sweep.streams && suits_strips();
  sweep.stage = ops::Stage::whole;
  if (prints_plans()) {
    print_plan("cpu", softlight::to_string(problem_),
               set.name + (" columns pieces=" + std::to_string(pieces)) + " bands=" +
                   std::to_string(bands_) + " run_columns=" + std::to_string(sweep.run_columns) +
                   " threads=" + std::to_string(threads));
  }
  bands_ == 1 ? share(context, threads, sweep) : run_bands(context, threads, sweep);
}

std::int64_t Columns::states_pitch() const {
  return round_up(blocks_ * block_columns_, kernels_.lanes);
}

void Columns::run_bands(const Context& context, int threads, Sweep sweep) const {
  const std::int64_t columns = blocks_ * block_columns_;
  BorrowedScratch scratch;
  scratch->provide(size_of(problem_.real), [&](Layout& layout) {
    sweep.states = layout.take(swept_fields, bands_ * states_pitch());
    sweep.finishes = layout.take(finish_fields, states_pitch());
  });
  sweep.stage = ops::Stage::partial;
  share(context, threads, sweep);

  const std::int64_t vectors = ceil_divide(columns, kernels_.lanes);
  const int mergers = static_cast<int>(std::clamp<std::int64_t>(
      bands_ * columns / tuning::least_thread_states, 1, std::min<std::int64_t>(threads, vectors)));
  parallel_for(context, mergers, vectors, [&](std::int64_t first, std::int64_t last) {
    merge_bands(sweep, first * kernels_.lanes, std::min(last * kernels_.lanes, columns));
  });
  sweep.stage = ops::Stage::finish;
  share(context, threads, sweep);
}

void Columns::merge_bands(const Sweep& sweep, std::int64_t begin, std::int64_t end) const {
  const RecipeKernels& recipe = kernels_.for_recipe(problem_.recipe);
  const Numbers numbers{problem_.coefficients};
  const auto states_of = [&](std::int64_t band) {
    return shifted(sweep.states, band * states_pitch() + begin, problem_.real);
  };
  for (std::int64_t count = bands_; count > 1;) {
    const std::int64_t merged = count / 2;
    count -= merged;
    for (std::int64_t band = 0; band < merged; ++band)
      recipe.merge(states_of(band), states_of(count + band), end - begin, numbers);
  }
  recipe.finish(states_of(0), states_of(0).data, end - begin, numbers,
                shifted(sweep.finishes, begin, problem_.real));
}

void Columns::share(const Context& context, int threads, const Sweep& sweep) const {
  const auto work = [&](std::int64_t first, std::int64_t last) { run_pieces(sweep, first, last); };
  parallel_for(context, threads, blocks_ * bands_ * band_pieces_, work,
               std::min(sweep.run_columns / piece_columns_, band_pieces_));
}

SweptArray Columns::array_at(ops::Operand operand, std::int64_t block, std::int64_t line,
                             std::int64_t column) const {
  if (!problem_.has(operand)) return {};
  const AxisList& batch = problem_.batch;
  std::int64_t offset = line * lines_.stride[operand] + column;
  for (int axis = 1; axis < batch.size(); ++axis) {
    offset += block % batch[axis].size * batch[axis].stride[operand];
    block /= batch[axis].size;
  }
  const Buffer& buffer = problem_.buffers[operand];
  return {static_cast<std::byte*>(buffer.data) + offset * size_of(buffer.dtype),
          lines_.stride[operand], batch.size() > 1 ? batch[1].stride[operand] : 0};
}

void Columns::run_pieces(const Sweep& common, std::int64_t first, std::int64_t last) const {
  Sweep sweep = common;
  const int real_size = size_of(problem_.real);
  const std::int64_t most_columns =
      std::min({sweep.run_columns, block_columns_, (last - first + 1) * piece_columns_});
  // The last run also takes a remainder of less than a vector.
  const std::int64_t pitch = round_up(most_columns, kernels_.lanes) + kernels_.lanes;
  const bool fits = band_lines_ * pitch * real_size <= tuning::most_kept_bytes;
  // Strips go along the lines, and runs go down them.
  const auto ahead_bytes = [&](ops::Operand operand, std::int64_t bytes) -> std::uintptr_t {
    if (sweep.takes_strips) return tuning::strip_ahead_bytes;
    const std::int64_t size = size_of(problem_.buffers[ops::out].dtype);
    return static_cast<std::uintptr_t>(lines_.stride[operand]) * size *
           ceil_divide(bytes, most_columns * size);
  };
  sweep.source_ahead_bytes = ahead_bytes(ops::source, tuning::distant_ahead_bytes);
  sweep.grad_ahead_bytes = ahead_bytes(ops::grad, tuning::distant_ahead_bytes);
  sweep.out_ahead_bytes = ahead_bytes(ops::out, tuning::out_ahead_bytes);
  thread_local Scratch scratch;
  scratch.provide(real_size, [&](Layout& layout) {
    sweep.sums = layout.take(sweep_levels * swept_fields, pitch);
    if (bands_ > 1) return;
    sweep.finishes = layout.take(finish_fields, pitch);
    if (fits && kernels_.for_recipe(problem_.recipe).uses_weights)
      sweep.weights = layout.take(band_lines_, pitch);
  });

  for (std::int64_t index = first; index < last;) {
    const std::int64_t begin = index % band_pieces_;
    const std::int64_t end = std::min(begin + last - index, band_pieces_);
    const std::int64_t band = index / band_pieces_ % bands_;
    const std::int64_t block = index / band_pieces_ / bands_;
    const std::int64_t line = band * band_lines_;
    const std::int64_t column = begin * piece_columns_;
    sweep.blocks = 1;
    if (bands_ > 1) {
      const std::int64_t place = block * block_columns_ + column;
      sweep.states = shifted(common.states, band * states_pitch() + place, problem_.real);
      sweep.finishes = shifted(common.finishes, place, problem_.real);
    } else if (end - begin == band_pieces_ && blocks_ > 1) {
      const std::int64_t axis_blocks = problem_.batch[1].size;
      sweep.blocks = std::min((last - index) / band_pieces_, axis_blocks - block % axis_blocks);
    }
    sweep.lines = std::min(band_lines_, lines_.size - line);
    sweep.columns = (end == band_pieces_ ? block_columns_ : end * piece_columns_) - column;
    sweep.source = array_at(ops::source, block, line, column);
    sweep.grad = array_at(ops::grad, block, line, column);
    sweep.out = array_at(ops::out, block, line, column);
    kernel_(sweep, {problem_.coefficients});
    index += (end - begin) * sweep.blocks;
  }
  if (sweep.streams) kernels_.fence();
}

}  // namespace softlight::cpu
