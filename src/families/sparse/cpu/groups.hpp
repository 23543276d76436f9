// Entries grouped by key, by a stable sort: its result is the same on any number of threads.
#pragma once

#include <cstddef>

#include "families/sparse/cpu/executor.hpp"
#include "families/sparse/problem.hpp"

namespace softlight::sparse {

/// The bytes of a Grouping's `groups`. Both pointers are null for keys that are sorted already.
struct SortedEntries {
  static std::int64_t head_words(std::int64_t entries) {
    return (entries + KeySteps::word - 1) / KeySteps::word;
  }
  /// The size in words of 8 bytes.
  static std::int64_t size(std::int64_t entries) { return entries + head_words(entries); }

  explicit SortedEntries(const Grouping& grouping)
      : order(static_cast<std::int64_t*>(const_cast<void*>(grouping.groups))),
        heads(order == nullptr ? nullptr
                               : reinterpret_cast<std::uint64_t*>(order + grouping.keys.entries)) {}

  [[nodiscard]] bool is_head(std::int64_t rank) const {
    return (heads[rank / KeySteps::word] >> rank % KeySteps::word & 1) != 0;
  }
  void mark_head(std::int64_t rank) const {
    heads[rank / KeySteps::word] |= std::uint64_t{1} << rank % KeySteps::word;
  }

  std::int64_t* order;   ///< The entries, by rising key.
  std::uint64_t* heads;  ///< A bit for each: its key differs from the one before.
};

/// Backend::group, for checked keys.
void sort_entries(const Executor& executor, const Keys& keys, void* groups);

}  // namespace softlight::sparse
