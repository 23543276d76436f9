// A strip is a run of vectors that is reduced lane by lane. A tile is a set of strips, whichever
// way its lanes lie.
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd/vector.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// One operand's vectors in one strip.
template <class T, Lanes lie>
class Strip {
 public:
  SOFTLIGHT_INLINE Strip(Block block, Index row)
      : start_(static_cast<T*>(block.data) + (lie == Lanes::along ? row * block.pitch : row)),
        pitch_(block.pitch) {}

  /// The vector that starts at a position in the row.
  SOFTLIGHT_INLINE T* operator[](Index position) const {
    return start_ + (lie == Lanes::along ? position : position * pitch_);
  }

 private:
  T* start_;
  Index pitch_;
};

/// From an array with a value for each row, the values of the strip at `row`.
template <class T, Lanes lie>
SOFTLIGHT_INLINE Vector<T> row_values(const void* values, Index row) {
  const T* first = static_cast<const T*>(values) + row;
  return lie == Lanes::along ? splat(*first) : load(first);
}

template <int locality>
SOFTLIGHT_INLINE void fetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the array, as no pointer may
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, locality);
}

template <int locality>
SOFTLIGHT_INLINE void fetch(const void* from, std::uintptr_t ahead_bytes) {
  fetch<locality>(reinterpret_cast<std::uintptr_t>(from) + ahead_bytes);
}

/// Takes the line from any other core that has it, where the instruction set can ask for that.
SOFTLIGHT_INLINE void fetch_to_write(const void* from, std::uintptr_t ahead_bytes) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(from) + ahead_bytes;
  __builtin_prefetch(reinterpret_cast<const void*>(address),
                     1);  // NOLINT(performance-no-int-to-ptr)
}

/// Fetches the next tile's memory, a little with each vector of this one.
template <Lanes lie, ops::Recipe recipe>
class Prefetcher {
 public:
  SOFTLIGHT_INLINE Prefetcher(const Tile& tile, Index strip)
      : source_(at_strip(tile.source_prefetch, strip)),
        grad_(at_strip(tile.grad_prefetch, strip)),
        out_(at_strip(tile.out_prefetch, strip)) {}

  SOFTLIGHT_INLINE void step() {
    advance(source_);
    if constexpr (recipe.reads_grad()) advance(grad_);
    if constexpr (recipe.writes_elements()) advance(out_);
  }

 private:
  struct Cursor {
    std::uintptr_t address;
    std::uintptr_t step;
  };

  static SOFTLIGHT_INLINE Cursor at_strip(const Prefetch& prefetch, Index strip) {
    return {prefetch.address + strip * prefetch.strip_bytes, prefetch.step_bytes};
  }

  static SOFTLIGHT_INLINE void advance(Cursor& cursor) {
    // Lines far apart may share a set of L1, so they are fetched only as far as L2.
    fetch<lie == Lanes::along ? 3 : 2>(cursor.address);
    cursor.address += cursor.step;
  }

  Cursor source_;
  Cursor grad_;
  Cursor out_;
};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
