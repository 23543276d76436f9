// Reads and checks the keys of many entries at once.
#pragma once

#include <array>

#include "sparse/cpu/machine.hpp"
#include "sparse/keys.hpp"

namespace softlight::sparse {

/// Room for a tile and an entry on either side of it.
using Positions = std::array<std::int64_t, tile_entries + 2>;

/// Coordinate `axis` of `span`: the caller's array where that will do, and else `buffer`. Offsets
/// must have been checked.
const std::int64_t* read_positions(const Machine& machine, const Keys& keys, int axis, Span span,
                                   Positions& buffer);

/// For each entry of `span`, whether its key is above (1), equal to (0) or below (-1) the one
/// before. The very first entry's is above. The span may be one entry longer than a tile.
void compare_keys(const Machine& machine, const Keys& keys, Span span, std::int8_t* steps);

/// Keys often are sorted although nobody says so. If not, the first tile mostly shows it.
bool never_fall(const Machine& machine, const Keys& keys);

/// Backend::check.
void check_contents(const Machine& machine, const Keys& keys, bool rising, const char* name);

}  // namespace softlight::sparse
