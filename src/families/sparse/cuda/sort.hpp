// Groups entries by a stable radix sort of their keys.
#pragma once

#include <cstddef>

#include "families/sparse/cuda/launcher.hpp"

namespace softlight::cuda::segmented {

/// The bytes of a Grouping.
struct GroupLayout {
  explicit GroupLayout(const Keys& keys);
  [[nodiscard]] GroupArguments at(const void* groups) const;

  Type order_type;
  std::size_t ends;
  std::size_t bad;
  std::size_t size;
};

KeyWords cut_into_words(const Keys& keys);
Type word_type(const KeyWords& words, int word);
/// Writes one word of every key, in its `word_type`.
void pack_word(const Launcher& launcher, PackArguments arguments);

/// See ScanArguments.
void scan_rows(const Launcher& launcher, char* counts, Index rows, Index length);

/// Gives the address of the Order that the GPU will find, for keys that are `maybe_sorted`.
const char* check_order(const Launcher& launcher, const Keys& keys, Scratch& scratch);

void run_sort(const Launcher& launcher, const Keys& keys, void* groups, Scratch scratch);

}  // namespace softlight::cuda::segmented
