#include "families/sparse/cpu/words.hpp"

#include <atomic>
#include <bit>

namespace softlight::sparse {
namespace {

constexpr int word_bits = 63;

std::uint64_t largest_position(const Executor& executor, const Keys& keys, int axis) {
  std::atomic<std::uint64_t> largest = 0;
  executor.for_tiles(keys.entries, [&](Span span) {
    Positions buffer;
    const std::uint64_t own =
        executor.kernels.largest(read_positions(executor, keys, axis, span, buffer), span.count);
    for (std::uint64_t seen = largest; own > seen && !largest.compare_exchange_weak(seen, own);) {
    }
  });
  return largest;
}

}  // namespace

Words::Words(const Executor& executor, const Keys& keys, bool are_checked)
    : executor_(executor), keys_(keys) {
  std::uint64_t largest = 0;
  for (int axis = keys.count - 1; axis >= 0; --axis) {
    // A size above the number of entries is often only a loose upper bound.
    const std::int64_t size = keys.coordinates[axis].size;
    largest =
        are_checked && size <= keys.entries ? size - 1 : largest_position(executor, keys, axis);
    bits_[axis] = static_cast<int>(std::bit_width(largest));
    if (words_.empty() || words_.back().bits + bits_[axis] > word_bits) {
      words_.push_back({axis, axis + 1, 0});
    }
    words_.back().first = axis;
    words_.back().bits += bits_[axis];
  }
  if (words_.size() == 1 && words_[0].bits <= word_bits) {
    limit_ = (largest + 1) << (words_[0].bits - bits_[0]);
  }
}

const std::int64_t* Words::pack(const Word& word, Span span, Positions& buffer) const {
  const std::int64_t* packed = read_positions(executor_, keys_, word.first, span, buffer);
  for (int axis = word.first + 1; axis < word.end; ++axis) {
    Positions other;
    const std::int64_t* low = read_positions(executor_, keys_, axis, span, other);
    for (int at = 0; at < span.count; ++at) buffer[at] = packed[at] << bits_[axis] | low[at];
    packed = buffer.data();
  }
  return packed;
}

}  // namespace softlight::sparse
