// One pass of a stable radix sort: tiles count their digits, a scan turns the counts into places,
// and the tiles move their keys there. A block has one thread for each value of a digit.
#pragma once

#include "families/sparse/device/scan.cuh"

namespace softlight::cuda::segmented {

/// A tile's keys. Each warp takes a run of them, 32 at a time.
template <Plan plan>
struct Digits {
  static_assert(plan.threads() == radix);
  using Key = WordOf<plan.key>;
  static constexpr int run = plan.run;

  const DigitArguments& arguments;
  int thread = static_cast<int>(ptx::thread_index<radix>());
  int place = thread % warp_size;
  int warp_start = thread / warp_size * warp_size * run;
  Index tile = block_of(arguments);
  Index first = tile * plan.tile();
  int count = static_cast<int>(lesser<Index>(arguments.entries - first, plan.tile()));
  Key keys[run];

  SOFTLIGHT_INLINE explicit Digits(const DigitArguments& arguments) : arguments(arguments) {
    load(keys, arguments.keys);
  }

  [[nodiscard]] SOFTLIGHT_INLINE int item(int index) const {
    return warp_start + index * warp_size + place;
  }

  template <class Word>
  SOFTLIGHT_INLINE void load(Word (&words)[run], const char* from) const {
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      words[index] =
          read<Word>(from + (first + item(index)) * Index{sizeof(Word)}, item(index) < count);
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE unsigned digit(Key key) const {
    return static_cast<unsigned>(key >> arguments.shift) % radix;
  }

  /// The address of a count in the row of this thread's digit.
  [[nodiscard]] SOFTLIGHT_INLINE char* count_at(Index column) const {
    return arguments.counts + (thread * (arguments.tiles + 1) + column) * 8;
  }
};

template <Plan plan>
SOFTLIGHT_INLINE void count_digits(const DigitArguments& arguments) {
  const Digits<plan> tile(arguments);
  const SharedAddress counts = ptx::shared_base();
  write(counts + 4 * tile.thread, 0U);
  ptx::sync_block();
  SOFTLIGHT_UNROLL
  for (int index = 0; index < plan.run; ++index) {
    if (tile.item(index) < tile.count)
      ptx::atomic_add(counts + 4 * tile.digit(tile.keys[index]), 1U);
  }
  ptx::sync_block();
  // The counts of a lone tile are the totals, and need no scan.
  const bool alone = arguments.tiles == 1;
  if (alone) write<Index>(tile.count_at(0), 0);
  write<Index>(tile.count_at(alone ? 1 : tile.tile), read<unsigned>(counts + 4 * tile.thread));
}

/// The tile is sorted in shared memory first, so that the keys of a digit leave together.
template <Plan plan>
SOFTLIGHT_INLINE void move_digits(const DigitArguments& arguments) {
  using Key = WordOf<plan.key>;
  using Entry = WordOf<plan.order>;
  constexpr int run = plan.run;
  constexpr int key_size = sizeof(Key);
  constexpr int entry_size = sizeof(Entry);
  constexpr SharedParts parts(plan);
  const SharedAddress keys = ptx::shared_base() + parts.keys;
  const SharedAddress order = ptx::shared_base() + parts.order;
  const SharedAddress shifts = ptx::shared_base() + parts.exchange;  // from the tile to the whole
  const SharedAddress counts = shifts + 8 * radix;                   // by warp and digit
  const SharedAddress scratch = counts + 4 * radix * plan.warps;

  const Digits<plan> tile(arguments);
  const auto in_earlier_tiles = read<Index>(tile.count_at(tile.tile));
  const auto in_all_tiles = read<Index>(tile.count_at(arguments.tiles));
  const SharedAddress own_digit = counts + 4 * tile.thread;
  const SharedAddress own_warp = counts + 4 * radix * (tile.thread / warp_size);
  SOFTLIGHT_UNROLL
  for (int warp = 0; warp < plan.warps; ++warp) write(own_digit + 4 * radix * warp, 0U);
  const Index digit_start = scan_block<plan>(in_all_tiles, scratch).before + in_earlier_tiles;

  unsigned ranks[run] = {};
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    if (tile.warp_start + index * warp_size >= tile.count) break;
    // What lies past the end sorts last.
    const unsigned digit = tile.item(index) < tile.count ? tile.digit(tile.keys[index]) : radix - 1;
    const unsigned peers = ptx::peers(digit);
    const int leader = ptx::highest_bit(peers);
    unsigned before = 0;
    if (tile.place == leader) {
      before = ptx::atomic_add<unsigned>(own_warp + 4 * digit, ptx::count_bits(peers));
    }
    ranks[index] = ptx::shuffle(before, leader) + ptx::count_bits(peers & ((1U << tile.place) - 1));
  }
  Entry entries[run];
  tile.load(entries, arguments.order);
  ptx::sync_block();

  unsigned in_warp[plan.warps];
  unsigned in_tile = 0;
  SOFTLIGHT_UNROLL
  for (int warp = 0; warp < plan.warps; ++warp) {
    in_warp[warp] = read<unsigned>(own_digit + 4 * radix * warp);
    in_tile += in_warp[warp];
  }
  unsigned start = scan_block<plan>(in_tile, scratch).before;
  write(shifts + 8 * tile.thread, digit_start - start);
  SOFTLIGHT_UNROLL
  for (int warp = 0; warp < plan.warps; ++warp) {
    write(own_digit + 4 * radix * warp, start);
    start += in_warp[warp];
  }
  ptx::sync_block();

  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    if (tile.item(index) >= tile.count) break;
    const unsigned sorted =
        read<unsigned>(own_warp + 4 * tile.digit(tile.keys[index])) + ranks[index];
    write(keys + sorted * key_size, tile.keys[index]);
    write(order + sorted * entry_size, entries[index]);
  }
  ptx::sync_block();

  SOFTLIGHT_UNROLL_BY(4)
  for (int sorted = tile.thread; sorted < tile.count; sorted += radix) {
    const auto key = read<Key>(keys + sorted * key_size);
    const Index place = read<Index>(shifts + 8 * tile.digit(key)) + sorted;
    write(arguments.moved_keys + place * key_size, key);
    write(arguments.moved_order + place * entry_size, read<Entry>(order + sorted * entry_size));
  }
}

}  // namespace softlight::cuda::segmented
