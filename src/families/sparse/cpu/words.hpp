// Packs the coordinates of keys side by side into as few words as their positions allow.
#pragma once

#include <array>
#include <vector>

#include "families/sparse/cpu/positions.hpp"

namespace softlight::sparse {

/// Coordinates [first, end).
struct Word {
  int first;
  int end;
  int bits;
};

class Words {
 public:
  /// Unless the keys `are_checked`, it looks at every position instead of trusting the sizes.
  Words(const Executor& executor, const Keys& keys, bool are_checked = true);

  /// The least significant first.
  [[nodiscard]] const std::vector<Word>& list() const { return words_; }
  /// A bound above every key, if one word holds the keys; otherwise the largest number.
  [[nodiscard]] std::uint64_t limit() const { return limit_; }

  const std::int64_t* pack(const Word& word, Span span, Positions& buffer) const;

 private:
  const Executor& executor_;
  const Keys& keys_;
  std::array<int, Keys::capacity> bits_{};
  std::vector<Word> words_;
  std::uint64_t limit_ = UINT64_MAX;
};

}  // namespace softlight::sparse
