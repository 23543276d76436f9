// Entries in segment order are cut into tiles by count, so threads share even a huge segment. A
// tile finishes the segments that lie within it. A segment that crosses tiles leaves the state of
// each part, and a second pass writes its results. No cut depends on the number of threads.
#include <atomic>
#include <vector>

#include "core/checks.hpp"
#include "families/sparse/cpu/cuts.hpp"
#include "families/sparse/cpu/groups.hpp"
#include "families/sparse/cpu/steps.hpp"
#include "families/sparse/cpu/tiles.hpp"

namespace softlight::sparse {
namespace {

class Normaliser {
 public:
  Normaliser(const Executor& executor, const SegmentProblem& problem, const std::uint64_t* heads)
      : executor_(executor),
        problem_(problem),
        kernels_(executor.kernels.for_recipe(problem.recipe, problem.real == DType::f64)),
        blocks_(problem.values),
        order_(SortedEntries(problem.segments).order),
        heads_(order_ != nullptr ? SortedEntries(problem.segments).heads : heads),
        entries_(problem.segments.keys.entries),
        tiles_(Cuts::count(entries_)),
        edges_(tiles_),
        states_(tiles_ == 1 ? 0 : 2 * tiles_ * problem.values.lane_count),
        finishes_(states_.size()) {}

  void run() {
    if (order_ != nullptr) check_order();
    for_pieces(
        [&](Tiles& tiles, Cuts& cuts, std::int64_t tile, bool is_new, const LaneBlock& block) {
          if (is_new) cuts.find(tile);
          if (block.first == 0) edges_[tile] = cuts.edges();
          reduce(tiles, cuts, tile, block);
        });
    if (std::ranges::none_of(edges_, &Edges::has_tail)) return;
    merge();
    for_pieces([&](Tiles& tiles, Cuts&, std::int64_t tile, bool, const LaneBlock& block) {
      const auto [span, head_end, tail_begin] = edges_[tile];
      emit(tiles, {span.begin, head_end}, slot(tile, head, block.first), block);
      emit(tiles, {span.begin + tail_begin, span.count - tail_begin}, slot(tile, tail, block.first),
           block);
    });
  }

 private:
  enum Side : std::uint8_t { head, tail };

  [[nodiscard]] std::int64_t slot(std::int64_t tile, Side side, std::int64_t lane) const {
    return (2 * tile + side) * problem_.values.lane_count + lane;
  }

  /// A prepared pattern's bytes come from the caller, so they cannot be trusted.
  void check_order() const {
    std::atomic<bool> is_bad = false;
    executor_.for_tiles(entries_, [&](Span span) {
      const std::uint64_t largest = executor_.kernels.largest(order_ + span.begin, span.count);
      if (largest >= static_cast<std::uint64_t>(entries_)) is_bad = true;
    });
    if (is_bad) refuse("groups", "holds other bytes than prepare_pattern left for this pattern");
  }

  /// Visits each block of lanes of each tile.
  template <class Visit>
  void for_pieces(const Visit& visit) {
    const std::int64_t blocks = blocks_.count();
    executor_.parallel_for(entries_ * problem_.values.lane_count, tiles_ * blocks,
                           [&](std::int64_t first, std::int64_t last) {
                             Tiles tiles(executor_, problem_.values, problem_.real);
                             Cuts cuts(executor_, problem_.segments.keys, heads_);
                             for (std::int64_t piece = first; piece < last; ++piece) {
                               visit(tiles, cuts, piece / blocks,
                                     piece == first || piece % blocks == 0,
                                     blocks_[piece % blocks]);
                             }
                           });
  }

  void load(Tiles& tiles, Span span, const LaneBlock& block) const {
    tiles.load(ops::source, block, {span, order_});
    if (problem_.recipe.reads_grad()) tiles.load(ops::grad, block, {span, order_});
  }

  void reduce(Tiles& tiles, const Cuts& cuts, std::int64_t tile, const LaneBlock& block) {
    const auto [span, head_end, tail_begin] = cuts.edges();
    if (span.count == 0) return;
    const auto& numbers = problem_.coefficients;
    load(tiles, span, block);
    for (int lane = 0; lane < block.count; ++lane) {
      const Line line = tiles.lines(lane, block, {span, order_});
      if (head_end > 0) {
        states_[slot(tile, head, block.first + lane)] =
            kernels_.reduce_part(line, 0, head_end, numbers);
      }
      if (tail_begin < span.count) {
        states_[slot(tile, tail, block.first + lane)] =
            kernels_.reduce_part(line, tail_begin, span.count, numbers);
      }
      kernels_.normalise(line, cuts.whole(), numbers);
    }
    if (head_end < tail_begin) {
      tiles.store(block, {{span.begin + head_end, tail_begin - head_end}, order_}, head_end);
    }
  }

  /// Each segment that crosses tiles starts as a tail, and goes on through heads.
  void merge() {
    const std::int64_t lanes = problem_.values.lane_count;
    constexpr int cost_in_elements = 64;
    executor_.parallel_for(
        tiles_ * lanes * cost_in_elements, tiles_ - 1, [&](auto first, auto last) {
          std::vector<PartState> parts;
          for (std::int64_t tile = first; tile < last; ++tile) {
            if (!edges_[tile].has_tail()) continue;
            std::int64_t end = tile + 1;
            while (end < tiles_ && edges_[end].has_head()) {
              if (edges_[end++].has_tail()) break;
            }
            for (std::int64_t lane = 0; lane < lanes; ++lane) {
              const auto slot_in = [&](auto at) {
                return slot(at, at == tile ? tail : head, lane);
              };
              parts.clear();
              for (auto at = tile; at < end; ++at) parts.push_back(states_[slot_in(at)]);
              const PartFinish finish =
                  kernels_.merge_parts(parts.data(), end - tile, problem_.coefficients);
              for (auto at = tile; at < end; ++at) finishes_[slot_in(at)] = finish;
            }
          }
        });
  }

  void emit(Tiles& tiles, Span part, std::int64_t first_slot, const LaneBlock& block) const {
    if (part.count == 0) return;
    load(tiles, part, block);
    for (int lane = 0; lane < block.count; ++lane) {
      kernels_.emit_part(tiles.lines(lane), part.count, finishes_[first_slot + lane],
                         problem_.coefficients);
    }
    tiles.store(block, {part, order_});
  }

  const Executor& executor_;
  const SegmentProblem& problem_;
  const SegmentKernels& kernels_;
  LaneBlocks blocks_;
  const std::int64_t* order_;
  const std::uint64_t* heads_;
  std::int64_t entries_;
  std::int64_t tiles_;
  std::vector<Edges> edges_;
  std::vector<PartState> states_;
  std::vector<PartFinish> finishes_;
};

}  // namespace

void normalise_in_order(const Executor& executor, const SegmentProblem& problem,
                        const std::uint64_t* heads) {
  Normaliser(executor, problem, heads).run();
}

}  // namespace softlight::sparse
