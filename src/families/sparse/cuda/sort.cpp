#include "families/sparse/cuda/sort.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <utility>

namespace softlight::cuda::segmented {
namespace {

Type type_for(Index largest) {
  return integer_type(largest > std::numeric_limits<std::int32_t>::max());
}

int passes(const KeyWords& words, int word) {
  const int bits = std::bit_width(static_cast<std::uint64_t>(words.limit[word]));
  return static_cast<int>(ceil_divide(bits, radix_bits));
}

Plan digit_plan(const Launcher& launcher, Type key, Type order) {
  Plan plan{.step = Step::move_digits, .key = key, .order = order};
  const bool narrow = key == Type::i32 && order == Type::i32;
  plan.run = narrow ? launcher.tuning.sort_run : launcher.tuning.sort_run / 2;
  launcher.occupy(plan, radix, 80);
  return plan;
}

/// An array, and the one that the next pass moves it to.
struct Pair {
  char* current;
  char* spare;

  void swap() { std::swap(current, spare); }
};

}  // namespace

GroupLayout::GroupLayout(const Keys& keys) : order_type(type_for(keys.entries)) {
  std::size_t used = 0;
  Scratch parts = Scratch::measuring(used);
  parts.take(keys.entries, size_of(order_type));
  ends = used;
  parts.take(bitmap_words(keys.entries), 4);
  bad = used;
  parts.take(bitmap_words(keys.entries), 4);
  size = used;
}

GroupArguments GroupLayout::at(const void* groups) const {
  char* const start = static_cast<char*>(const_cast<void*>(groups));
  return {start, start + ends, start + bad};
}

KeyWords cut_into_words(const Keys& keys) {
  KeyWords words{keys, 0, {}, {}};
  for (int index = 0; index < keys.count; ++index) {
    const Index size = keys.coordinates[index].size;
    Index product = 0;
    if (index == 0 || __builtin_mul_overflow(words.limit[words.count - 1], size, &product)) {
      product = size;
      ++words.count;
    }
    words.limit[words.count - 1] = product;
    words.first[words.count] = index + 1;
  }
  return words;
}

Type word_type(const KeyWords& words, int word) { return type_for(words.limit[word]); }

void pack_word(const Launcher& launcher, PackArguments arguments) {
  const Index entries = arguments.words.keys.entries;
  const Plan plan{.step = Step::pack_keys,
                  .key = word_type(arguments.words, arguments.word),
                  .order = type_for(entries),
                  .run = 4};
  launcher.launch(plan, ceil_divide(entries, plan.tile()), arguments);
}

void scan_rows(const Launcher& launcher, char* counts, Index rows, Index length) {
  launcher.launch({.step = Step::scan_rows, .run = 4}, rows, ScanArguments{0, counts, length});
}

const char* check_order(const Launcher& launcher, const Keys& keys, Scratch& scratch) {
  char* const order = take(scratch, 1, sizeof(Order));
  if (scratch.is_dry()) return order;
  const Coordinate& ids = keys.coordinates[0];
  const Plan plan{.step = Step::check_order, .key = integer_type(ids.wide), .run = 8};
  const Index tiles = ceil_divide(keys.entries, plan.tile());
  // Check one tile first. Shuffled ids show there, and the other tiles are then never read.
  launcher.launch(plan, 1, OrderArguments{0, ids, keys.entries, 0, order});
  if (tiles == 1) return order;
  launcher.only_if(order, Order::sorted)
      .launch(plan, tiles - 1, OrderArguments{0, ids, keys.entries, 1, order});
  return order;
}

void run_sort(const Launcher& launcher, const Keys& keys, void* groups, Scratch scratch) {
  const KeyWords words = cut_into_words(keys);
  const GroupLayout layout(keys);
  const Index entries = keys.entries;
  Type widest = Type::i32;
  int all_passes = 0;
  for (int word = 0; word < words.count; ++word) {
    widest = std::max(widest, word_type(words, word));
    all_passes += passes(words, word);
  }
  const Index most_tiles =
      ceil_divide(entries, digit_plan(launcher, widest, layout.order_type).tile());
  Pair sorted{take(scratch, entries, size_of(widest)), take(scratch, entries, size_of(widest))};
  char* const spare_order = take(scratch, entries, size_of(layout.order_type));
  char* const counts = take(scratch, most_tiles + 1, radix * 8);
  if (scratch.is_dry()) return;

  const GroupArguments parts = layout.at(groups);
  Pair order{parts.order, spare_order};
  if (all_passes % 2 == 1) order.swap();  // so that the last pass writes to `groups`
  for (int word = words.count - 1; word >= 0; --word) {
    pack_word(launcher, {0, words, word, word < words.count - 1, order.current, sorted.current});
    const Plan moving = digit_plan(launcher, word_type(words, word), layout.order_type);
    const Plan counting{.step = Step::count_digits, .key = moving.key, .run = moving.run};
    const Index tiles = ceil_divide(entries, moving.tile());
    for (int pass = 0; pass < passes(words, word); ++pass) {
      DigitArguments arguments{0,
                               entries,
                               tiles,
                               pass * radix_bits,
                               sorted.current,
                               order.current,
                               sorted.spare,
                               order.spare,
                               counts};
      launcher.launch(counting, tiles, arguments);
      if (tiles > 1) scan_rows(launcher, counts, radix, tiles);
      launcher.launch(moving, tiles, arguments);
      sorted.swap();
      order.swap();
    }
  }
  const Plan marking{
      .step = Step::mark_groups, .key = word_type(words, 0), .order = layout.order_type};
  launcher.launch(marking, ceil_divide(bitmap_words(entries), marking.warps),
                  MarkArguments{0, words, sorted.current, parts});
}

}  // namespace softlight::cuda::segmented
