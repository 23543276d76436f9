// Coordinates are packed into words, which are sorted digit by digit from the least significant.
// Keys about as many as the entries, such as the nodes of a graph, make a single digit.
#include "sparse/cpu/groups.hpp"

#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "sparse/cpu/positions.hpp"

namespace softlight::sparse {
namespace {

constexpr int word_bits = 63;
constexpr int digit_bits = 11;

/// Coordinates [first, end) side by side.
struct Word {
  int first;
  int end;
  int bits;
};

struct Item {
  std::int64_t word;
  std::int64_t entry;
};

class Sorter {
 public:
  Sorter(const Machine& machine, const Keys& keys, void* groups)
      : machine_(machine), keys_(keys), entries_(keys.entries), sorted_({keys, groups}) {}

  void run() {
    if (keep_if_sorted()) return;
    choose_words();
    const int affordable = std::max<int>(digit_bits, std::bit_width<std::uint64_t>(entries_));
    if (words_.size() == 1 && words_[0].bits <= affordable) return sort_at_once(words_[0]);
    sort_by_digits();
  }

 private:
  /// Keys often are sorted although nobody says so. If not, the first tile mostly shows it.
  [[nodiscard]] bool keep_if_sorted() const {
    std::atomic<bool> falls = false;
    machine_.for_tiles(entries_, [&](Span span) {
      if (falls.load(std::memory_order_relaxed)) return;
      std::int8_t* const steps = sorted_.heads + span.begin;
      compare_keys(machine_, keys_, span, steps);
      if (std::memchr(steps, -1, span.count) != nullptr) falls = true;
      std::iota(sorted_.order + span.begin, sorted_.order + span.begin + span.count, span.begin);
    });
    return !falls;
  }

  void choose_words() {
    for (int axis = keys_.count - 1; axis >= 0; --axis) {
      bits_[axis] = bits_of(axis);
      if (words_.empty() || words_.back().bits + bits_[axis] > word_bits) {
        words_.push_back({axis, axis + 1, 0});
      }
      words_.back().first = axis;
      words_.back().bits += bits_[axis];
    }
  }

  /// A size far above the number of entries is often just a limit, so then we look.
  [[nodiscard]] int bits_of(int axis) const {
    const std::int64_t size = keys_.coordinates[axis].size;
    if (size <= entries_) return std::bit_width<std::uint64_t>(size - 1);
    std::atomic<std::uint64_t> bits = 0;
    machine_.for_tiles(entries_, [&](Span span) {
      Positions buffer;
      bits |=
          machine_.kernels.largest(read_positions(machine_, keys_, axis, span, buffer), span.count);
    });
    return std::bit_width(bits.load());
  }

  const std::int64_t* pack(const Word& word, Span span, Positions& buffer) const {
    const std::int64_t* packed = read_positions(machine_, keys_, word.first, span, buffer);
    for (int axis = word.first + 1; axis < word.end; ++axis) {
      Positions other;
      const std::int64_t* low = read_positions(machine_, keys_, axis, span, other);
      for (int at = 0; at < span.count; ++at) buffer[at] = packed[at] << bits_[axis] | low[at];
      packed = buffer.data();
    }
    return packed;
  }

  /// One stable pass of a counting sort. `digits(span, buffer)` gives those of a tile, and
  /// `put(from, to)` moves an entry. Returns where each digit's entries end.
  template <class Digits, class Put>
  std::vector<std::int64_t> distribute(int bits, const Digits& digits, const Put& put) const {
    const std::int64_t buckets = std::int64_t{1} << bits;
    const std::int64_t tiles = count_tiles(entries_);
    // Each part counts for itself, so their number is held to what keeps that memory in proportion.
    const int parts = machine_.threads(entries_, std::min(tiles, 2 * entries_ / buckets));
    std::vector<std::vector<std::int64_t>> places(parts);
    const auto walk = [&](const auto& visit) {
      cpu::share_out(machine_.context, parts, parts, [&](std::int64_t first, std::int64_t last) {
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
        word.bits, [&](Span span, Positions& buffer) { return pack(word, span, buffer); },
        [order = sorted_.order](std::int64_t from, std::int64_t to) { order[to] = from; });
    std::int8_t* const heads = sorted_.heads;
    std::memset(heads, 0, entries_);
    heads[0] = 1;
    for (const std::int64_t end : ends) heads[end < entries_ ? end : 0] = 1;
  }

  void sort_by_digits() const {
    auto items = std::make_unique_for_overwrite<Item[]>(entries_);
    auto spare = std::make_unique_for_overwrite<Item[]>(entries_);
    for (const Word& word : words_) {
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
      sorted_.heads[at] = static_cast<std::int8_t>(at == 0 || differ(items[at - 1], items[at]));
    });
  }

  /// Gives each item this word of its entry. The first word also starts the items.
  void load_word(const Word& word, Item* items) const {
    std::int64_t* const packed = sorted_.order;  // free until the end
    machine_.for_tiles(entries_, [&](Span span) {
      Positions buffer;
      std::copy_n(pack(word, span, buffer), span.count, packed + span.begin);
    });
    for_entries([&](std::int64_t at) {
      const std::int64_t entry = &word == words_.data() ? at : items[at].entry;
      items[at] = {packed[entry], entry};
    });
  }

  /// For items that hold the most significant word.
  [[nodiscard]] bool differ(const Item& left, const Item& right) const {
    if (left.word != right.word) return true;
    return std::any_of(keys_.coordinates + words_.back().end, keys_.coordinates + keys_.count,
                       [&](const Coordinate& coordinate) {
                         return coordinate.of(left.entry, keys_.per_batch) !=
                                coordinate.of(right.entry, keys_.per_batch);
                       });
  }

  template <class Visit>
  void for_entries(const Visit& visit) const {
    machine_.for_tiles(entries_, [&](Span span) {
      for (int at = 0; at < span.count; ++at) visit(span.begin + at);
    });
  }

  const Machine& machine_;
  const Keys& keys_;
  std::int64_t entries_;
  SortedEntries sorted_;
  std::array<int, Keys::capacity> bits_{};
  std::vector<Word> words_;  // the least significant first
};

}  // namespace

void sort_entries(const Machine& machine, const Keys& keys, void* groups) {
  Sorter(machine, keys, groups).run();
}

}  // namespace softlight::sparse
