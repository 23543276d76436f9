// What the sparse schedule asks of an instruction set. Like cpu/kernels.hpp, it holds plain data
// only, since it is compiled for every one of them.
#pragma once

#include <cstdint>

#include "ops/row.hpp"

namespace softlight::sparse {

/// Entries are worked on in tiles of this many, whatever segments they belong to.
inline constexpr int tile_entries = 1024;
/// A line of a tile is this long: whole vectors may be read and written from any of its entries.
inline constexpr int line_pitch = tile_entries + 16;

/// One lane of a tile, in the arithmetic's type.
struct Line {
  const void* source;
  const void* grad;
  void* weights;
  void* out;
  /// Four lines, for the fields of each run's state and then of its Finish.
  void* runs;
};

/// Neighbouring runs of entries: run i is from starts[i] to before starts[i + 1].
struct Runs {
  const std::int32_t* starts;
  int count;
};

using PartState = ops::State<double>;

/// The Finish of ops::Row.
struct PartFinish {
  double pivot;
  double factor;
  double offset;
  double total;
};

struct SegmentKernels {
  using Numbers = ops::Coefficients<double>;

  /// For runs that are whole segments: writes their results.
  void (*normalise)(const Line& line, Runs runs, const Numbers& numbers);
  /// The other three are for a segment that lies in several tiles, each of which has a part.
  PartState (*reduce_part)(const Line& line, int begin, int end, const Numbers& numbers);
  PartFinish (*merge_parts)(const PartState* parts, std::int64_t count, const Numbers& numbers);
  void (*emit_part)(const Line& line, int count, const PartFinish& finish, const Numbers& numbers);
};

struct SparseKernels {
  const SegmentKernels& (*for_recipe)(ops::Recipe recipe, bool in_f64);
  void (*widen)(const std::int32_t* from, std::int64_t count, std::int64_t* to);
  /// The largest, taken as unsigned numbers: one below 0 is above every size.
  std::uint64_t (*largest)(const std::int64_t* positions, std::int64_t count);
  /// Sets steps[i] to 1 or -1 where positions[i + 1] is above or below positions[i].
  void (*compare)(const std::int64_t* positions, std::int64_t count, std::int8_t* steps);
};

}  // namespace softlight::sparse

// NOLINTBEGIN(bugprone-dynamic-static-initializers): each is constinit where it is defined
namespace softlight::cpu {
namespace baseline {
extern const sparse::SparseKernels sparse_kernels;
}
namespace avx2 {
extern const sparse::SparseKernels sparse_kernels;
}
namespace avx512 {
extern const sparse::SparseKernels sparse_kernels;
}
}  // namespace softlight::cpu
// NOLINTEND(bugprone-dynamic-static-initializers)
