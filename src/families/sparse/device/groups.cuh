// The steps around the sort: keys become words before it, and bitmaps and lists after it.
#pragma once

#include "families/sparse/device/scan.cuh"

namespace softlight::cuda::segmented {

SOFTLIGHT_INLINE Index word_of(const KeyWords& words, int word, Index entry) {
  Index number = 0;
  SOFTLIGHT_UNROLL_BY(1)
  for (int index = words.first[word]; index < words.first[word + 1]; ++index) {
    const Coordinate& coordinate = words.keys.coordinates[index];
    const Index position = coordinate.of(entry, words.keys.per_batch);
    if (!within(position, coordinate.size)) return words.limit[word];
    number = number * coordinate.size + position;
  }
  return number;
}

template <Plan plan>
SOFTLIGHT_INLINE void pack_keys(const PackArguments& arguments) {
  const Index first = block_of(arguments) * plan.tile() + ptx::thread_index<plan.threads()>();
  const Index end = lesser<Index>(first + plan.tile(), arguments.words.keys.entries);
  SOFTLIGHT_UNROLL_BY(1)
  for (Index position = first; position < end; position += plan.threads()) {
    Index entry = position;
    if (arguments.ordered) {
      entry = entry_at<plan.order>(arguments.order, position);
    } else if (arguments.order != nullptr) {
      write<WordOf<plan.order>>(arguments.order + position * size_of(plan.order), entry);
    }
    write<WordOf<plan.key>>(arguments.keys + position * size_of(plan.key),
                            word_of(arguments.words, arguments.word, entry));
  }
}

/// The grid must cover every word of the bitmaps.
template <Plan plan>
SOFTLIGHT_INLINE void mark_groups(const MarkArguments& arguments) {
  using Key = WordOf<plan.key>;
  const KeyWords& words = arguments.words;
  const Index entries = words.keys.entries;
  const Index position = item_of<plan>(arguments);
  const bool has_next = position + 1 < entries;
  const char* const address = arguments.keys + position * Index{sizeof(Key)};
  const auto key = read<Key>(address, position < entries);
  bool ends = read<Key>(address + sizeof(Key), has_next) != key || !has_next;
  bool bad = key == static_cast<Key>(words.limit[0]);
  SOFTLIGHT_UNROLL_BY(1)
  for (int word = 1; word < words.count && position < entries; ++word) {
    const auto at = [&](Index sorted) SOFTLIGHT_LAMBDA {
      return word_of(words, word, entry_at<plan.order>(arguments.groups.order, sorted));
    };
    const Index own = at(position);
    bad = bad || own == words.limit[word];
    ends = ends || own != at(position + 1);
  }
  const unsigned end_bits = ptx::ballot(ends && position < entries);
  const unsigned bad_bits = ptx::ballot(bad && position < entries);
  if (position % warp_size == 0 && position / warp_size < bitmap_words(entries)) {
    write(arguments.groups.ends + position / 8, end_bits);
    write(arguments.groups.bad + position / 8, bad_bits);
  }
}

/// The word of `ends` that has the thread's number.
template <Plan plan>
SOFTLIGHT_INLINE unsigned own_ends(const ListArguments& arguments) {
  const Index word = item_of<plan>(arguments);
  const unsigned sound = low_bits(arguments.keys.entries - word * 32);
  return read<unsigned>(arguments.groups.ends + word * 4, sound != 0) & sound;
}

template <Plan plan>
SOFTLIGHT_INLINE void count_groups(const ListArguments& arguments) {
  const int own = ptx::count_bits(own_ends<plan>(arguments));
  const Index total = scan_block<plan>(own, ptx::shared_base()).total;
  if (ptx::thread_index<plan.threads()>() == 0) {
    write(arguments.counts + block_of(arguments) * 8, total);
  }
}

/// A bad coordinate is listed as -1, which no narrower type can turn into a good one.
template <Plan plan>
SOFTLIGHT_INLINE void list_groups(const ListArguments& arguments) {
  using Word = PerLane<unsigned, 2>;  // its ends, and the ends before it in the tile
  const Keys& keys = arguments.keys;
  const int thread = static_cast<int>(ptx::thread_index<plan.threads()>());
  const Index tile = block_of(arguments);
  const SharedAddress words = ptx::shared_base();
  const unsigned ends = own_ends<plan>(arguments);
  const unsigned before = scan_block<plan>(ptx::count_bits(ends), words + 8 * radix).before;
  write(words + 8 * thread, Word{{ends, before}});
  ptx::sync_block();

  const auto total = read<Index>(arguments.counts + arguments.tiles * 8);
  const auto in_earlier_tiles = read<Index>(arguments.counts + tile * 8);
  if (tile == 0 && thread == 0) write(arguments.count, total);
  const auto list = [&](Index place, Index entry) SOFTLIGHT_LAMBDA {
    SOFTLIGHT_UNROLL_BY(1)
    for (int axis = 0; axis < keys.count; ++axis) {
      const Coordinate& coordinate = keys.coordinates[axis];
      Index position = within(entry, keys.entries) ? coordinate.of(entry, keys.per_batch) : -1;
      if (!within(position, coordinate.size)) position = -1;
      char* const to =
          arguments.indices + axis * arguments.axis_stride + place * arguments.entry_stride;
      arguments.wide ? write(to, position) : write(to, static_cast<int>(position));
    }
  };
  const Index first = tile * (32 * plan.threads());
  const int count = static_cast<int>(lesser<Index>(keys.entries - first, 32 * plan.threads()));
  SOFTLIGHT_UNROLL_BY(1)
  for (int item = thread; item < count; item += plan.threads()) {
    const auto word = read<Word>(words + item / 32 * 8);
    const unsigned bit = 1U << (item % 32);
    if ((word.lane[0] & bit) != 0) {
      list(in_earlier_tiles + word.lane[1] + ptx::count_bits(word.lane[0] & (bit - 1)),
           entry_at<plan.order>(arguments.groups.order, first + item));
    }
    if (first + item >= total) list(first + item, -1);
  }
}

}  // namespace softlight::cuda::segmented
