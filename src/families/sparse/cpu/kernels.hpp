// The sparse kernels of an instruction set. Like cpu/kernels.hpp, this holds plain data only.
#pragma once

#include <cstdint>

#include "core/maths/row.hpp"
#include "cpu/family_kernels.hpp"

namespace softlight::sparse {

/// Entries are worked on in tiles of this many, whatever segments they belong to.
inline constexpr int tile_entries = 1024;
/// A line of a tile is this long: three vectors may be read and written from any of its entries.
inline constexpr int line_pitch = tile_entries + 48;

/// A bit for each entry of a tile, from the lowest: whether its key differs from the one before,
/// and whether it is below that.
struct KeySteps {
  static constexpr int word = 64;
  static constexpr int words = tile_entries / word;
  std::uint64_t differs[words];  // NOLINT(*-avoid-c-arrays): see cpu/simd/vector.hpp
  std::uint64_t falls[words];    // NOLINT(*-avoid-c-arrays)
};

/// One lane of a tile, in the arithmetic's type.
struct Line {
  const void* source;
  const void* grad;
  void* weights;
  void* out;
  /// Four lines, for the fields of states and Finishes.
  void* fields;
  /// For each operand, the caller's memory to prefetch, or the line itself if there is none.
  std::uintptr_t ahead[ops::main_operand_count];  // NOLINT(*-avoid-c-arrays)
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

/// Entry i of a line belongs to the cell at segments[i] * pitch in a table.
struct Cells {
  const std::int64_t* segments;
  int count;
  std::int64_t pitch;
};

/// The steps for entries in any order, in f32. A cell has one maximum, `sum_fields` sums and
/// `finish_fields` numbers of its Finish.
struct TableKernels {
  using Numbers = ops::Coefficients<double>;

  void (*raise)(const Line& line, Cells cells, const Numbers& numbers, float* maxima);
  void (*add)(const Line& line, Cells cells, const Numbers& numbers, const float* maxima,
              double* sums);
  void (*finish)(const float* maxima, const double* sums, int count, const Numbers& numbers,
                 float* finishes);
  void (*emit)(const Line& line, Cells cells, const Numbers& numbers, const float* finishes);
  int sum_fields;
  int finish_fields;
};

struct SegmentKernels {
  using Numbers = ops::Coefficients<double>;

  /// For runs that are whole segments: writes their results.
  void (*normalise)(const Line& line, Runs runs, const Numbers& numbers);
  /// The other three are for a segment that lies in several tiles, each of which has a part.
  PartState (*reduce_part)(const Line& line, int begin, int end, const Numbers& numbers);
  PartFinish (*merge_parts)(const PartState* parts, std::int64_t count, const Numbers& numbers);
  void (*emit_part)(const Line& line, int count, const PartFinish& finish, const Numbers& numbers);
  TableKernels table;
};

struct SparseKernels {
  const SegmentKernels& (*for_recipe)(ops::Recipe recipe, bool in_f64);
  void (*widen)(const std::int32_t* from, std::int64_t count, std::int64_t* to);
  /// The largest position, compared as unsigned, so that a negative one exceeds every size.
  std::uint64_t (*largest)(const std::int64_t* positions, std::int64_t count);
  /// Adds a more significant coordinate. `positions` starts with that of the entry before.
  void (*compare)(const std::int64_t* positions, int count, KeySteps& steps);
  /// Lists the entries whose keys differ, and returns their number. It may write a word's worth of
  /// other numbers after them.
  int (*list_heads)(const KeySteps& steps, std::int32_t* heads);
};

}  // namespace softlight::sparse

namespace softlight::cpu {
SOFTLIGHT_DECLARE_KERNELS(sparse::SparseKernels, sparse_kernels)
}  // namespace softlight::cpu
