// The words of the keys are sorted digit by digit, from the least significant. Keys whose range is
// about the number of entries, such as a graph's nodes, need only one digit.
#include "families/sparse/cpu/groups.hpp"

#include <bit>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "families/sparse/cpu/words.hpp"

namespace softlight::sparse {
namespace {

constexpr int digit_bits = 11;

struct Item {
  std::int64_t word;
  std::int64_t entry;
};

class Sorter {
 public:
  Sorter(const Executor& executor, const Keys& keys, void* groups)
      : executor_(executor),
        keys_(keys),
        entries_(keys.entries),
        sorted_({keys, groups}),
        words_(executor, keys) {}

  void run() {
    const int affordable = std::max<int>(digit_bits, std::bit_width<std::uint64_t>(entries_));
    const Word& word = words_.list()[0];
    if (words_.list().size() == 1 && word.bits <= affordable) return sort_at_once(word);
    sort_by_digits();
  }

 private:
  /// One stable pass of a counting sort. `digits(span, buffer)` gives those of a tile, and
  /// `put(from, to)` moves an entry. Returns where each digit's entries end.
  template <class Digits, class Put>
  std::vector<std::int64_t> distribute(int bits, const Digits& digits, const Put& put) const {
    const std::int64_t buckets = std::int64_t{1} << bits;
    const std::int64_t tiles = count_tiles(entries_);
    // Each part has its own counts, so limit the parts to keep that memory in proportion.
    const int parts = executor_.threads(entries_, std::min(tiles, 2 * entries_ / buckets));
    std::vector<std::vector<std::int64_t>> places(parts);
    const auto walk = [&](const auto& visit) {
      cpu::parallel_for(
          executor_.context, parts, parts, [&](std::int64_t first, std::int64_t last) {
            Positions buffer;
            for (std::int64_t part = first; part < last; ++part) {
              places[part].resize(buckets);
              std::int64_t* const place = places[part].data();
              for (auto tile = tiles * part / parts; tile < tiles * (part + 1) / parts; ++tile) {
                const Span span = span_of(tile, entries_);
                const std::int64_t* digit = digits(span, buffer);
                for (int at = 0; at < span.count; ++at) visit(span.begin + at, place[digit[at]]++);
              }
            }
          });
    };
    walk([](std::int64_t, std::int64_t) {});
    for (std::int64_t bucket = 0, next = 0; bucket < buckets; ++bucket) {
      for (auto& place : places) next += std::exchange(place[bucket], next);
    }
    walk(put);
    return std::move(places.back());
  }

  void sort_at_once(const Word& word) const {
    const std::vector<std::int64_t> ends = distribute(
        word.bits, [&](Span span, Positions& buffer) { return words_.pack(word, span, buffer); },
        [order = sorted_.order](std::int64_t from, std::int64_t to) { order[to] = from; });
    sorted_.mark_head(0);
    for (const std::int64_t end : ends) sorted_.mark_head(end < entries_ ? end : 0);
  }

  void sort_by_digits() const {
    auto items = std::make_unique_for_overwrite<Item[]>(entries_);
    auto spare = std::make_unique_for_overwrite<Item[]>(entries_);
    for (const Word& word : words_.list()) {
      load_word(word, items.get());
      const int passes = (word.bits + digit_bits - 1) / digit_bits;
      for (int pass = 0; pass < passes; ++pass, items.swap(spare)) {
        const int shift = word.bits * pass / passes;
        const int bits = word.bits * (pass + 1) / passes - shift;
        const auto digits = [&](Span span, Positions& buffer) {
          for (int at = 0; at < span.count; ++at) {
            buffer[at] = items[span.begin + at].word >> shift & ((1 << bits) - 1);
          }
          return buffer.data();
        };
        distribute(bits, digits, [from = items.get(), to = spare.get()](auto at, auto place) {
          to[place] = from[at];
        });
      }
    }
    for_entries([&](std::int64_t at) {
      sorted_.order[at] = items[at].entry;
      if (at == 0 || differ(items[at - 1], items[at])) sorted_.mark_head(at);
    });
  }

  /// Gives each item this word of its entry. The first word also starts the items.
  void load_word(const Word& word, Item* items) const {
    std::int64_t* const packed = sorted_.order;  // free until the end
    executor_.for_tiles(entries_, [&](Span span) {
      Positions buffer;
      std::copy_n(words_.pack(word, span, buffer), span.count, packed + span.begin);
    });
    for_entries([&](std::int64_t at) {
      const std::int64_t entry = &word == words_.list().data() ? at : items[at].entry;
      items[at] = {packed[entry], entry};
    });
  }

  /// For items that hold the most significant word.
  [[nodiscard]] bool differ(const Item& left, const Item& right) const {
    if (left.word != right.word) return true;
    return std::any_of(keys_.coordinates + words_.list().back().end,
                       keys_.coordinates + keys_.count, [&](const Coordinate& coordinate) {
                         return coordinate.of(left.entry, keys_.per_batch) !=
                                coordinate.of(right.entry, keys_.per_batch);
                       });
  }

  template <class Visit>
  void for_entries(const Visit& visit) const {
    executor_.for_tiles(entries_, [&](Span span) {
      for (int at = 0; at < span.count; ++at) visit(span.begin + at);
    });
  }

  const Executor& executor_;
  const Keys& keys_;
  std::int64_t entries_;
  SortedEntries sorted_;
  Words words_;
};

}  // namespace

void sort_entries(const Executor& executor, const Keys& keys, void* groups) {
  const SortedEntries sorted({keys, groups});
  std::fill_n(sorted.heads, SortedEntries::head_words(keys.entries), 0);
  if (!never_fall(executor, keys)) return Sorter(executor, keys, groups).run();
  executor.for_tiles(keys.entries, [&](Span span) {
    std::copy_n(compare_keys(executor, keys, span).differs, SortedEntries::head_words(span.count),
                sorted.heads + span.begin / KeySteps::word);
    std::iota(sorted.order + span.begin, sorted.order + span.begin + span.count, span.begin);
  });
}

}  // namespace softlight::sparse
