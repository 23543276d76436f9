// Moves elements between the caller's arrays and tiles, converting them on the way.
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd/formats.hpp"
#include "cpu/simd/transpose.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

/// One vector of each of `piece` lines that lie side by side in the array. Lanes are `stride`
/// apart.
template <class Format, class T>
SOFTLIGHT_INLINE Vectors<T, piece<T>> read_squares(const typename Format::Stored* array,
                                                   Index stride) {
  Vectors<T, piece<T>> vectors;
  unrolled<piece<T>>([&](int i) SOFTLIGHT_LAMBDA {
    vectors[i] =
        unpack<Format, T>(load_pieces<piece<T>, lanes<T>>(array + i * stride, piece<T> * stride));
  });
  transpose_squares(vectors);
  return vectors;
}

template <class Format, class T>
SOFTLIGHT_INLINE void write_squares(typename Format::Stored* array, Index stride,
                                    Vectors<T, piece<T>>& vectors) {
  transpose_squares(vectors);
  unrolled<piece<T>>([&](int i) SOFTLIGHT_LAMBDA {
    store_pieces<piece<T>>(array + i * stride, piece<T> * stride, pack<Format, T>(vectors[i]));
  });
}

enum class Direction : std::uint8_t { load, store };

/// Touches no element outside the region, but may store one twice.
template <class Format, class T, Direction direction>
class Move {
 public:
  static void run(Region region, Block block) {
    auto* array = static_cast<Stored*>(region.data);
    auto* tile = static_cast<T*>(block.data);
    if (region.length >= lanes<T>) {
      if (region.stride == 1) return contiguous(array, region, tile, block.pitch);
      if (loads && region.stride == 0) return repeated(array, region, tile, block.pitch);
      if (region.line_stride == 1) {
        if (region.lines >= piece<T>) return transposed(array, region, tile, block.pitch);
        if constexpr (is_f32<T>) {
          if (region.lines == 2 && region.stride == 2) {
            return interleaved<2>(array, region.length, tile, block.pitch);
          }
          if (region.lines == 3 && region.stride == 3) {
            return interleaved<3>(array, region.length, tile, block.pitch);
          }
        }
      }
    }
    if (region.length >= lanes<T> || region.length >= region.lines) {
      for (Index line = 0; line < region.lines; ++line) {
        strided(array + line * region.line_stride, region.stride, region.length,
                tile + line * block.pitch, 1);
      }
    } else {
      for (Index at = 0; at < region.length; ++at) {
        strided(array + at * region.stride, region.line_stride, region.lines, tile + at,
                block.pitch);
      }
    }
  }

 private:
  using Stored = typename Format::Stored;
  static constexpr bool loads = direction == Direction::load;

  static SOFTLIGHT_INLINE void one_vector(Stored* array, T* tile) {
    if constexpr (loads) {
      store(tile, read<Format, T>(array));
    } else {
      store(array, pack<Format, T>(load(tile)));
    }
  }

  static void contiguous(Stored* array, Region region, T* tile, Index pitch) {
    const Index last = region.length - lanes<T>;
    for (Index line = 0; line < region.lines; ++line, array += region.line_stride, tile += pitch) {
      for (Index at = 0; at < last; at += lanes<T>) one_vector(array + at, tile + at);
      one_vector(array + last, tile + last);
    }
  }

  /// Each line repeats one element.
  static void repeated(const Stored* array, Region region, T* tile, Index pitch) {
    for (Index line = 0; line < region.lines; ++line, array += region.line_stride, tile += pitch) {
      const Vector<T> value = unpack<Format, T>(splat<Stored, lanes<T>>(*array));
      cover(region.length, lanes<T>, [&](Index at) SOFTLIGHT_LAMBDA { store(tile + at, value); });
    }
  }

  static void transposed(Stored* array, Region region, T* tile, Index pitch) {
    cover(region.length, lanes<T>, [&](Index at) SOFTLIGHT_LAMBDA {
      cover(region.lines, piece<T>, [&](Index line) SOFTLIGHT_LAMBDA {
        squares(array + at * region.stride + line, region.stride, tile + line * pitch + at, pitch);
      });
    });
  }

  static SOFTLIGHT_INLINE void squares(Stored* array, Index stride, T* tile, Index pitch) {
    if constexpr (loads) {
      auto vectors = read_squares<Format, T>(array, stride);
      unrolled<piece<T>>([&](int i) SOFTLIGHT_LAMBDA { store(tile + i * pitch, vectors[i]); });
    } else {
      Vectors<T, piece<T>> vectors;
      unrolled<piece<T>>([&](int i) SOFTLIGHT_LAMBDA { vectors[i] = load(tile + i * pitch); });
      write_squares<Format, T>(array, stride, vectors);
    }
  }

  /// Too few lines for a square, interleaved in one contiguous run of the array.
  template <int lines>
  static void interleaved(Stored* array, Index length, T* tile, Index pitch) {
    cover(length, lanes<T>, [&](Index at) SOFTLIGHT_LAMBDA {
      Stored* run = array + at * lines;
      Vectors<T, lines> from;
      unrolled<lines>([&](int i) SOFTLIGHT_LAMBDA {
        from[i] = loads ? read<Format, T>(run + i * lanes<T>) : load(tile + i * pitch + at);
      });
      unrolled<lines>([&](auto i) SOFTLIGHT_LAMBDA {
        if constexpr (loads) {
          store(tile + i * pitch + at, deinterleave<i.value>(from));
        } else {
          store(run + i * lanes<T>, pack<Format, T>(interleave<i.value>(from)));
        }
      });
    });
  }

  template <class Number>
  static SOFTLIGHT_INLINE void copy(const Number* from, Index from_stride, Index count, Number* to,
                                    Index to_stride) {
#pragma GCC unroll 4
    for (Index at = 0; at < count; ++at) to[at * to_stride] = from[at * from_stride];
  }

  /// Any run at all, an element at a time. Conversions still work on vectors, between buffers.
  [[gnu::noinline]] static void strided(Stored* array, Index stride, Index count, T* tile,
                                        Index tile_stride) {
    if constexpr (std::is_same_v<Stored, T>) {
      if constexpr (loads)
        copy(array, stride, count, tile, tile_stride);
      else
        copy(tile, tile_stride, count, array, stride);
    } else {
      constexpr Index capacity = 64;
      Stored packed[capacity] = {};  // NOLINT(modernize-avoid-c-arrays): see vector.hpp
      T unpacked[capacity] = {};     // NOLINT(modernize-avoid-c-arrays)
      for (Index done = 0; done < count; done += capacity) {
        const Index size = smaller(capacity, count - done);
        if constexpr (loads)
          copy(array + done * stride, stride, size, packed, 1);
        else
          copy(tile + done * tile_stride, tile_stride, size, unpacked, 1);
        for (Index at = 0; at < size; at += lanes<T>) one_vector(packed + at, unpacked + at);
        if constexpr (loads)
          copy(unpacked, 1, size, tile + done * tile_stride, tile_stride);
        else
          copy(packed, 1, size, array + done * stride, stride);
      }
    }
  }
};

template <class Format, class T>
void loader(const Region& from, Block to) {
  Move<Format, T, Direction::load>::run(from, to);
}

template <class Format, class T>
constexpr Mover mover{loader<Format, T>, [](Block from, const Region& to) {
                        Move<Format, T, Direction::store>::run(to, from);
                      }};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
