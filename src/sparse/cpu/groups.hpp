// Entries grouped by key, by a stable sort: its result is the same on any number of threads.
#pragma once

#include <cstddef>

#include "sparse/cpu/machine.hpp"
#include "sparse/problem.hpp"

namespace softlight::sparse {

/// The bytes of a Grouping's `groups`. Both pointers are null for keys that are sorted already.
struct SortedEntries {
  static constexpr std::size_t bytes_per_entry = sizeof(std::int64_t) + 1;

  explicit SortedEntries(const Grouping& grouping)
      : order(static_cast<std::int64_t*>(const_cast<void*>(grouping.groups))),
        heads(order == nullptr ? nullptr
                               : reinterpret_cast<std::int8_t*>(order + grouping.keys.entries)) {}

  std::int64_t* order;  ///< The entries, by rising key.
  std::int8_t* heads;   ///< Not 0 where a key differs from the one before in that order.
};

/// Backend::group, for checked keys.
void sort_entries(const Machine& machine, const Keys& keys, void* groups);

}  // namespace softlight::sparse
