// Brings keys and values from one pattern to another.
#include <bit>
#include <compare>
#include <memory>
#include <vector>

#include "families/sparse/cpu/groups.hpp"
#include "families/sparse/cpu/positions.hpp"
#include "families/sparse/cpu/steps.hpp"
#include "families/sparse/cpu/tiles.hpp"

namespace softlight::sparse {
namespace {

/// Writes the coordinates of each entry of `span` side by side.
void spell_out(const Executor& executor, const Keys& keys, Span span, std::int64_t* to) {
  Positions buffer;
  for (int axis = 0; axis < keys.count; ++axis) {
    const std::int64_t* positions = read_positions(executor, keys, axis, span, buffer);
    for (int at = 0; at < span.count; ++at) to[at * keys.count + axis] = positions[at];
  }
}

/// All keys of a Grouping, by their rank in its order.
class KeyTable {
 public:
  KeyTable(const Executor& executor, const Grouping& grouping)
      : order_(SortedEntries(grouping).order),
        size_(grouping.keys.entries),
        width_(grouping.keys.count),
        keys_(std::make_unique_for_overwrite<std::int64_t[]>(size_ * width_)) {
    executor.for_tiles(size_, [&](Span span) {
      spell_out(executor, grouping.keys, span, keys_.get() + span.begin * width_);
    });
  }

  [[nodiscard]] std::int64_t entry(std::int64_t rank) const {
    return order_ != nullptr ? order_[rank] : rank;
  }
  [[nodiscard]] const std::int64_t* key(std::int64_t rank) const {
    return keys_.get() + entry(rank) * width_;
  }

  /// A rank past the last compares above every key.
  [[nodiscard]] std::strong_ordering compare(std::int64_t rank, const std::int64_t* other) const {
    if (rank == size_) return std::strong_ordering::greater;
    return std::lexicographical_compare_three_way(key(rank), key(rank) + width_, other,
                                                  other + width_);
  }

  /// The first rank that is not below `wanted`. Keys mostly come in order, so it gallops from
  /// `hint`.
  [[nodiscard]] std::int64_t find(const std::int64_t* wanted, std::int64_t hint) const {
    const auto is_below = [&](std::int64_t rank) { return std::is_lt(compare(rank, wanted)); };
    std::int64_t low = 0;
    std::int64_t high = hint;
    if (hint == 0 || is_below(hint - 1)) {
      low = hint;
      for (std::int64_t stride = 1; is_below(high); stride *= 2) {
        low = high + 1;
        high = std::min(high + stride, size_);
      }
    }
    while (low < high) {
      const std::int64_t middle = low + (high - low) / 2;
      if (is_below(middle)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

 private:
  const std::int64_t* order_;
  std::int64_t size_;
  int width_;
  std::unique_ptr<std::int64_t[]> keys_;
};

/// The entries of the source that make up a tile of sums, and the place of each in that tile.
struct Terms {
  std::vector<std::int64_t> entries;
  std::vector<int> places;
};

void add_up(Tiles& tiles, const Terms& terms, const LaneBlock& block, Span span) {
  const auto line = [&](ops::Operand operand, int lane) {
    return static_cast<double*>(tiles.line(operand, lane));
  };
  for (int lane = 0; lane < block.count; ++lane) std::fill_n(line(ops::out, lane), span.count, 0.0);
  const std::int64_t count = std::ssize(terms.entries);
  for (std::int64_t tile = 0; tile < count_tiles(count); ++tile) {
    const Span some = span_of(tile, count);
    tiles.load(ops::source, block, {some, terms.entries.data()});
    for (int lane = 0; lane < block.count; ++lane) {
      const double* from = line(ops::source, lane);
      double* sums = line(ops::out, lane);
      for (int at = 0; at < some.count; ++at) sums[terms.places[some.begin + at]] += from[at];
    }
  }
  tiles.store(block, {span});
}

}  // namespace

void match(const Executor& executor, const MatchProblem& problem) {
  const KeyTable table(executor, problem.from);
  const Keys& to = problem.to;
  const LaneBlocks blocks(problem.values);
  const auto work = [&](std::int64_t first, std::int64_t last) {
    Tiles tiles(executor, problem.values, DType::f64);
    std::vector<std::int64_t> keys(std::size_t{tile_entries} * to.count);
    Terms terms;
    for (std::int64_t tile = first, rank = 0; tile < last; ++tile) {
      const Span span = span_of(tile, to.entries);
      spell_out(executor, to, span, keys.data());
      terms.entries.clear();
      terms.places.clear();
      for (int at = 0; at < span.count; ++at) {
        const std::int64_t* key = &keys[at * to.count];
        for (rank = table.find(key, rank); std::is_eq(table.compare(rank, key)); ++rank) {
          terms.entries.push_back(table.entry(rank));
          terms.places.push_back(at);
        }
      }
      for (std::int64_t block = 0; block < blocks.count(); ++block) {
        add_up(tiles, terms, blocks[block], span);
      }
    }
  };
  executor.parallel_for(to.entries * problem.values.lane_count, count_tiles(to.entries), work);
}

void gather(const Executor& executor, const GatherProblem& problem) {
  const Keys& to = problem.to;
  Values values = problem.values;
  values.entry_stride[ops::source] = 1;  // The order counts elements.
  const LaneBlocks blocks(values);
  const auto work = [&](std::int64_t first, std::int64_t last) {
    Tiles tiles(executor, values, values.buffers[ops::out].dtype);
    Positions buffer;
    Positions elements;
    for (std::int64_t tile = first; tile < last; ++tile) {
      const Span span = span_of(tile, to.entries);
      elements.fill(0);
      for (int axis = 0; axis < to.count; ++axis) {
        const std::int64_t* positions = read_positions(executor, to, axis, span, buffer);
        for (int at = 0; at < span.count; ++at)
          elements[at] += positions[at] * problem.strides[axis];
      }
      for (std::int64_t index = 0; index < blocks.count(); ++index) {
        const LaneBlock block = blocks[index];
        tiles.load(ops::source, block, {{0, span.count}, elements.data()});
        tiles.store(block, {span}, 0, ops::source);
      }
    }
  };
  executor.parallel_for(to.entries * values.lane_count, count_tiles(to.entries), work);
}

void distinct(const Executor& executor, const DistinctProblem& problem) {
  const Keys& keys = problem.from.keys;
  const KeyTable table(executor, problem.from);
  const SortedEntries sorted(problem.from);
  const auto write = [&](std::int64_t entry, const std::int64_t* key) {
    for (int axis = 0; axis < keys.count; ++axis) {
      const std::int64_t at = entry * problem.entry_stride + axis * problem.axis_stride;
      const std::int64_t position = key != nullptr ? key[axis] : -1;
      if (problem.indices.dtype == DType::i64) {
        static_cast<std::int64_t*>(problem.indices.data)[at] = position;
      } else {
        static_cast<std::int32_t*>(problem.indices.data)[at] = static_cast<std::int32_t>(position);
      }
    }
  };
  std::vector<std::int64_t> firsts{0};  // the heads before each word
  for (const std::uint64_t heads :
       std::span(sorted.heads, SortedEntries::head_words(keys.entries))) {
    firsts.push_back(firsts.back() + std::popcount(heads));
  }
  const std::int64_t count = firsts.back();
  executor.for_tiles(keys.entries, [&](Span span) {
    std::int64_t next = firsts[span.begin / KeySteps::word];
    for (std::int64_t rank = span.begin; rank < span.begin + span.count; ++rank) {
      if (sorted.is_head(rank)) write(next++, table.key(rank));
      if (rank >= count) write(rank, nullptr);
    }
  });
  *problem.count = count;
}

}  // namespace softlight::sparse
