// Reads and checks the keys of many entries at once.
#pragma once

#include <array>
#include <vector>

#include "families/sparse/cpu/executor.hpp"
#include "families/sparse/maths/keys.hpp"

namespace softlight::sparse {

/// Room for a tile and the entry before it.
using Positions = std::array<std::int64_t, tile_entries + 1>;

/// Coordinate `axis` of `span`: the caller's array where that will do, and else `buffer`. Offsets
/// must have been checked.
const std::int64_t* read_positions(const Executor& executor, const Keys& keys, int axis, Span span,
                                   Positions& buffer);

/// The very first entry's key counts as above the one before.
KeySteps compare_keys(const Executor& executor, const Keys& keys, Span span);

/// Keys are often sorted without being declared so. If they are not, the first tile usually shows
/// it.
bool never_fall(const Executor& executor, const Keys& keys);

/// A bit for each entry: whether it starts a segment.
using Heads = std::vector<std::uint64_t>;

/// Backend::check. Keys that are `rising` give the heads of their segments along the last axis.
Heads check_contents(const Executor& executor, const Keys& keys, bool rising, const char* name);

}  // namespace softlight::sparse
