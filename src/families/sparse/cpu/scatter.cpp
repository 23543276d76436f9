// Segments in any order, with no sort: a pass for the maxima, one for the sums in f64, and one for
// the results, through tables with a cell for each segment and lane. The entries are cut into parts
// with tables of their own. The number of parts depends on the sizes, never on the threads.
#include <limits>
#include <memory>

#include "families/sparse/cpu/steps.hpp"
#include "families/sparse/cpu/tiles.hpp"
#include "families/sparse/cpu/words.hpp"

namespace softlight::sparse {
namespace {

constexpr std::int64_t most_parts = 16;
/// A part's table is worth its upkeep if each cell gets a few entries.
constexpr std::int64_t least_entries_per_cell = 4;
constexpr std::int64_t least_part_tiles = 16;

class Scatterer {
 public:
  Scatterer(const Executor& executor, const SegmentProblem& problem, const Words& words,
            std::int64_t parts)
      : executor_(executor),
        problem_(problem),
        words_(words),
        kernels_(executor.kernels.for_recipe(problem.recipe, false).table),
        blocks_(problem.values),
        entries_(problem.segments.keys.entries),
        cells_(static_cast<std::int64_t>(words.limit()) * problem.values.lane_count),
        parts_(parts),
        maxima_(std::make_unique_for_overwrite<float[]>(parts * cells_)),
        sums_(std::make_unique_for_overwrite<double[]>(parts * cells_ * kernels_.sum_fields)),
        finishes_(std::make_unique_for_overwrite<float[]>(cells_ * kernels_.finish_fields)) {}

  void run() {
    if (problem_.recipe.reads_scores()) find_maxima();
    find_sums();
    walk(Pass::results, [&](const Line& line, Cells cells, auto, std::int64_t lane) {
      kernels_.emit(line, cells, problem_.coefficients, &finishes_[lane * kernels_.finish_fields]);
    });
  }

 private:
  enum class Pass : std::uint8_t { maxima, sums, results };

  void find_maxima() {
    fill(maxima_.get(), parts_ * cells_, -std::numeric_limits<float>::infinity());
    walk(Pass::maxima, [&](const Line& line, Cells cells, std::int64_t part, std::int64_t lane) {
      kernels_.raise(line, cells, problem_.coefficients, &maxima_[part * cells_ + lane]);
    });
    executor_.for_tiles(cells_, [&](Span span) {
      fold(maxima_.get(), span, 1, [](float a, float b) { return std::max(a, b); });
    });
  }

  void find_sums() {
    const int fields = kernels_.sum_fields;
    fill(sums_.get(), parts_ * cells_ * fields, 0.0);
    walk(Pass::sums, [&](const Line& line, Cells cells, std::int64_t part, std::int64_t lane) {
      kernels_.add(line, cells, problem_.coefficients, &maxima_[lane],
                   &sums_[(part * cells_ + lane) * fields]);
    });
    executor_.for_tiles(cells_, [&](Span span) {
      fold(sums_.get(), span, fields, std::plus{});
      kernels_.finish(&maxima_[span.begin], &sums_[span.begin * fields], span.count,
                      problem_.coefficients, &finishes_[span.begin * kernels_.finish_fields]);
    });
  }

  template <class Number>
  void fill(Number* numbers, std::int64_t count, Number value) const {
    executor_.for_tiles(count,
                        [&](Span span) { std::fill_n(numbers + span.begin, span.count, value); });
  }

  /// Joins these cells of all parts' tables in the first one.
  template <class Number, class Join>
  void fold(Number* tables, Span cells, int fields, Join join) const {
    Number* const first = tables + cells.begin * fields;
    for (std::int64_t part = 1; part < parts_; ++part) {
      std::transform(first, first + cells.count * fields, first + part * cells_ * fields, first,
                     join);
    }
  }

  /// Calls `visit(line, cells, part, lane)` for each lane of each tile, in order within a part.
  template <class Visit>
  void walk(Pass pass, const Visit& visit) const {
    const std::int64_t lanes = problem_.values.lane_count;
    const std::int64_t tile_count = count_tiles(entries_);
    const std::int64_t parts = pass == Pass::results ? tile_count : parts_;
    const auto work = [&](std::int64_t first, std::int64_t last) {
      Tiles tiles(executor_, problem_.values, DType::f32);
      Positions buffer;
      for (std::int64_t piece = first; piece < last; ++piece) {
        const std::int64_t part = piece / blocks_.count();
        const LaneBlock block = blocks_[piece % blocks_.count()];
        const auto start = [&](std::int64_t index) {
          return static_cast<std::int64_t>(__int128_t{tile_count} * index / parts);
        };
        for (std::int64_t tile = start(part), end = start(part + 1); tile < end; ++tile) {
          const Span span = span_of(tile, entries_);
          const Cells cells{words_.pack(words_.list()[0], span, buffer), span.count, lanes};
          tiles.load(ops::source, block, {span});
          if (problem_.recipe.reads_grad() && pass != Pass::maxima)
            tiles.load(ops::grad, block, {span});
          for (int lane = 0; lane < block.count; ++lane) {
            visit(tiles.lines(lane), cells, part, block.first + lane);
          }
          if (pass == Pass::results) tiles.store(block, {span});
        }
      }
    };
    executor_.parallel_for(entries_ * lanes, parts * blocks_.count(), work);
  }

  const Executor& executor_;
  const SegmentProblem& problem_;
  const Words& words_;
  const TableKernels& kernels_;
  LaneBlocks blocks_;
  std::int64_t entries_;
  std::int64_t cells_;
  std::int64_t parts_;
  std::unique_ptr<float[]> maxima_;
  std::unique_ptr<double[]> sums_;
  std::unique_ptr<float[]> finishes_;
};

}  // namespace

bool try_scatter(const Executor& executor, const SegmentProblem& problem) {
  if (problem.real != DType::f32) return false;  // f64 has no wider type for long sums
  const Keys& keys = problem.segments.keys;
  const bool is_prepared = problem.segments.groups != nullptr;
  const Words words(executor, keys, !is_prepared);
  if (words.limit() > 2 * static_cast<std::uint64_t>(keys.entries)) return false;
  const std::int64_t affordable =
      keys.entries / (least_entries_per_cell * static_cast<std::int64_t>(words.limit()));
  // One sort serves all lanes, whereas tables need cells for each lane.
  if (affordable < problem.values.lane_count - 1) return false;
  // A prepared order beats tables so large that there is room for only one.
  if (is_prepared && affordable < 2) return false;
  const std::int64_t parts =
      std::min({affordable, count_tiles(keys.entries) / least_part_tiles, most_parts});
  Scatterer(executor, problem, words, std::max<std::int64_t>(parts, 1)).run();
  return true;
}

}  // namespace softlight::sparse
