// The interface between the schedule and the kernels of an instruction set. This header is compiled
// for every instruction set, so it holds plain data only: the linker would keep one copy of any
// function, and a processor might not be able to run it.
#pragma once

#include <cstdint>

#include "core/maths/formula.hpp"
#include "softlight/view.hpp"

namespace softlight::cpu {

inline constexpr std::int64_t cache_line_bytes = 64;
inline constexpr std::int64_t stream_piece_bytes = 16;

/// Which way the lanes of a vector lie in a tile.
enum class Lanes : std::uint8_t {
  along,   ///< Along a row. Each line of the tile is a row, at least one vector long.
  across,  ///< Across rows. Each line is a position in the rows, padded to whole vectors.
};

/// Lines of numbers in the arithmetic's type, `pitch` numbers apart.
struct Block {
  void* data;
  std::int64_t pitch;
};

/// Elements of the caller's array that make up a Block. Strides count elements.
struct Region {
  void* data;
  std::int64_t lines;
  std::int64_t line_stride;
  std::int64_t length;
  std::int64_t stride;
};

/// Memory to fetch while a tile is computed: an address for each vector of each strip.
struct Prefetch {
  std::uintptr_t address;
  std::uintptr_t strip_bytes;
  std::uintptr_t step_bytes;
};

/// Results that are yet to be streamed to whole cache lines of the output.
struct PendingStore {
  const void* from;
  void* to;
  std::int64_t count;
};

/// The same few positions of a few rows, small enough to stay in the nearest cache.
struct Tile {
  std::int64_t rows;
  std::int64_t width;
  Block source;  ///< Scores, or a saved y.
  Block grad;
  Block weights;  ///< From `reduce` to `emit`, for the formulas that use them.
  Block out;
  Prefetch source_prefetch;
  Prefetch grad_prefetch;
  Prefetch out_prefetch;
  PendingStore
      pending;  ///< Cleared by `reduce` along rows, a vector before each weight is written.
  const void* maxima = nullptr;  ///< If given, `reduce` takes these in place of the tile's own.
  /// For a loss with soft targets, which are in `grad`, or with smoothing. Both are 0 if excluded.
  Block class_weights{};
  Block included{};
};

/// An ops::State or a Finish is kept as a Block: a line for each field, a place in it for each row.
/// Kernels write only their rows' places, but read whole vectors.
inline constexpr int state_fields = ops::all_fields;
inline constexpr int finish_fields = 6;  ///< At most.

/// Sums are made in groups of this many vectors, to keep the chains of roundings short.
inline constexpr std::int64_t group_vectors = 16;
/// With such groups, no chain of additions is longer than 32.
inline constexpr std::int64_t most_strip_vectors = 512;

/// The numbers of a panel. Each pointer is null, or leads to a value for each row.
struct Numbers {
  ops::Coefficients<double> shared;
  const void* sharpness = nullptr;  ///< With `slope`, in place of the shared ones.
  const void* slope = nullptr;
  const void* sink = nullptr;
  const void* grad_lse = nullptr;
  bool sink_is_probability = false;
};

struct TileKernels {
  /// Gives each row's state for this tile, and the weights against that state's maximum.
  void (*reduce)(const Tile& tile, const Numbers& numbers, Block states);
  void (*emit)(const Tile& tile, const Numbers& numbers, Block finishes);
};

/// Whole rows that go from `source` to `out` as they lie, all in one type. Only `bias` and
/// `grad_lse` are always in that of the arithmetic.
struct PipelineArguments {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t batch_rows;  ///< How far apart the stages are; at most a vector's lanes.
  Block source;
  Block grad;
  Block bias;
  Block grad_lse;  ///< A line of one number for each row, or no data.
  Block out;
  std::uintptr_t source_ahead_bytes;  ///< From what is read to what is fetched.
  std::uintptr_t grad_ahead_bytes;
  std::uintptr_t out_ahead_bytes;
  bool has_distant_cache;  ///< See InstructionSet.
  /// Room for a batch: a line of whole vectors for each row, and then a place for each. Short rows
  /// need only `scores`: three lines, each with a vector for every position.
  Block scores;
  Block weights;
  Block maxima;
  Block states;
  Block finishes;
};

using Pipeline = void (*)(const PipelineArguments& arguments, const Numbers& numbers);

/// A sweep sums in nested groups, this many levels deep.
inline constexpr std::int64_t sweep_levels = 3;
inline constexpr std::int64_t most_swept_lines = group_vectors * group_vectors * group_vectors;
/// A sweep's formulas use only this many fields of a state.
inline constexpr std::int64_t swept_fields = static_cast<int>(ops::Field::dot) + 1;

/// An array of a sweep. Neighbouring columns are contiguous.
struct SweptArray {
  void* data;
  std::int64_t line_stride;
  std::int64_t block_stride;
};

/// Blocks of rows that lie side by side, in arrays of one type.
struct Sweep {
  ops::Stage stage;
  std::int64_t blocks;
  std::int64_t lines;
  std::int64_t columns;
  std::int64_t fold;         ///< This many neighbouring columns are one row.
  std::int64_t run_columns;  ///< How many are taken at a time.
  SweptArray source;
  SweptArray grad;
  SweptArray out;
  std::uintptr_t source_ahead_bytes;  ///< From what is read to what is fetched.
  std::uintptr_t grad_ahead_bytes;
  std::uintptr_t out_ahead_bytes;
  bool takes_strips;  ///< For whole rows of at most `group_vectors` lines, with no fold or stream.
  bool streams;       ///< If so, the lines of `out` start cache lines.
  Block sums;         ///< Room for a run: `sweep_levels` of `swept_fields`.
  Block weights;      ///< Room for a run's, or no data.
  Block states;       ///< What the partial stage gives, for each column.
  Block finishes;     ///< What the finish stage takes for each; else room for a run's.
};

using SweepKernel = void (*)(const Sweep& sweep, const Numbers& numbers);

/// What is known of the values that excluded elements give.
struct Fills {
  bool are_emitted;  ///< `emit` makes the very same of the padding.
  bool are_zero;
};

struct RecipeKernels {
  TileKernels along;
  TileKernels across;
  void (*merge)(Block into, Block other, std::int64_t rows, const Numbers& numbers);
  /// `tile_max` is the first line of the states that `reduce` gave.
  void (*finish)(Block states, const void* tile_max, std::int64_t rows, const Numbers& numbers,
                 Block finishes);
  /// Gives `lse`, `grad_sink` or `grad_temperature`.
  void (*row_results)(ops::Operand result, Block states, std::int64_t rows, const Numbers& numbers,
                      void* to);
  /// Gives the value of each row's excluded elements.
  Fills (*excluded)(Block finishes, std::int64_t rows, const Numbers& numbers, void* to);
  /// Returns the pipeline for a type, or null; the pointer may be null too. A pipeline that
  /// `adjusts` applies the gain and the bias. One that `streams` needs rows of whole vectors,
  /// aligned to `stream_piece_bytes`.
  Pipeline (*pipeline)(DType dtype, bool adjusts, bool streams);
  /// The same for rows that lie across the lanes. One that `scales` applies the gain.
  Pipeline (*short_row_pipeline)(DType dtype, bool scales);
  /// The same for rows that lie side by side. It always applies the gain.
  SweepKernel (*sweep)(DType dtype);
  /// Returns `along` for a source, gradient and output of a 16-bit type, if there is such a kernel.
  /// The pointer may be null.
  TileKernels (*converting)(DType dtype);
  double padding;     ///< What the source holds for an excluded element.
  bool uses_weights;  ///< `emit` reads the weights, and not the source.
};

/// One number for all rows, unless there is one for each.
struct PerRow {
  double all = 0;
  const void* each = nullptr;
};

/// A row includes the positions in [first, end) whose mask is not 0. Either part may be null.
struct Inclusion {
  Block mask{};
  const std::int32_t* first = nullptr;
  const std::int32_t* end = nullptr;
};

/// The steps that are applied to each element. A block with no data is skipped.
struct Adjustment {
  PerRow factor{1};
  Block slopes{};  ///< Another factor.
  Block bias{};
  Block second_bias{};
  Inclusion inclusion{};
  PerRow fill{};  ///< Takes the place of what is not included.
  Block keep{};   ///< Where this is 0, so is the result.
};

/// Elements that lie as those of a tile do. `to` may be `from`.
struct Patch {
  std::int64_t rows;
  std::int64_t width;
  Block from;
  Block to;
};

struct ElementKernels {
  void (*adjust)(const Patch& patch, const Adjustment& how);
  /// softcap * tanh(gain * from), and the slope of that tanh if there is a block for it.
  void (*cap)(const Patch& patch, PerRow gain, double softcap, Block slopes);
  void (*fill)(const Patch& patch, PerRow values);
};

/// A panel's per-row values, for a loss that ends its rows in the pass. Each line has a number for
/// each row, and is null if the call lacks it.
struct LossLines {
  ops::Recipe recipe;
  ops::LossNumbers<double> numbers;
  double mean_factor = 1;
  std::int64_t rows = 0;
  Block states{};
  void* targets = nullptr;  ///< The class, if it is under 2^23; and under 0 only if it is ignored.
  void* scores = nullptr;   ///< Of the targets.
  void* weights = nullptr;
  void* kept = nullptr;   ///< 0 where `row_mask` is false.
  void* value = nullptr;  ///< With `entropy`: forward, results; backward, their gradients.
  void* entropy = nullptr;
  void* lse = nullptr;
  double* terms = nullptr;  ///< No line, but the rows' summed ops::LossTerms.
  void* grad_sink = nullptr;
  void* grad_temperature = nullptr;
  Block finishes{};
  Block pick_factors{};
};

/// What the picks need to know of their row; see ops::Row::Whole.
struct SettledRow {
  double max, live, fill, shift, ratio, total, rest;
};

/// Some picks of one row of log-probabilities. The lines are padded to whole vectors.
struct PickLines {
  SettledRow row;
  ops::Coefficients<double> numbers;
  bool weighs_scores;
  std::int64_t count;
  const double* targets;  ///< Under 0 for padding, and if the pick is ignored.
  const double* scores;
  double* values;  ///< Forward, results; backward, their gradients.
};

/// These work in f64 whatever the call's arithmetic, as the per-row step does.
struct PickKernels {
  void (*values)(const PickLines& lines);
  /// Gives the two numbers of each pick's ops::PickFactor, and adds to the three of an ops::Pulls.
  /// Tells whether `at_peak` mattered.
  bool (*factors)(const PickLines& lines, double at_peak, double* to, double* pulls);
};

struct LossKernels {
  /// Whether any class is out of range and not ignored.
  bool (*has_i32_stray)(const Region& classes, std::int64_t count, std::int64_t ignore_index);
  bool (*has_i64_stray)(const Region& classes, std::int64_t count, std::int64_t ignore_index);
  void (*load_i32_targets)(const Region& classes, std::int64_t ignore_index, void* to);
  void (*load_i64_targets)(const Region& classes, std::int64_t ignore_index, void* to);
  /// For whole rows across the lanes: gathers the scores of their targets into a line.
  void (*pick_across)(const Patch& patch, const void* targets);
  /// For the same rows: applies the lines of the targets' ops::PickFactor to the gradients.
  void (*apply_across)(const Patch& patch, const void* targets);
  /// Turns included scores along the lanes into the form that a record holds.
  void (*record_along)(const Patch& patch);
  void (*end_rows)(const LossLines& lines, const Numbers& numbers);
};

/// What decides dropout's draws; see core/maths/philox.hpp.
struct DropoutKey {
  std::uint64_t seed;
  std::uint64_t offset;
  std::uint32_t threshold;
};

inline constexpr std::int64_t most_drawn_at_once = 64;

/// A boolean loads as 0 or as some other number, and cannot be stored.
struct Mover {
  void (*load)(const Region& from, Block to);
  void (*store)(Block from, const Region& to);
};

/// Everything for one instruction set and one type of arithmetic.
struct Kernels {
  int lanes;
  const RecipeKernels& (*for_recipe)(ops::Recipe recipe);
  Mover (*for_dtype)(DType dtype);
  ElementKernels along;
  ElementKernels across;
  LossKernels loss;
  PickKernels picks;
  /// The first line holds temperatures. Gives a line each of gain, sharpness and slope.
  void (*temper)(const Numbers& numbers, bool may_be_greedy, std::int64_t rows, Block lines);
  /// Gives 1 for each element that is kept and else 0, up to a multiple of `most_drawn_at_once`.
  void (*draw)(const DropoutKey& dropout_key, std::int64_t first_block, std::int64_t blocks,
               std::uint8_t* kept);
  /// A line shorter than a vector must be padded to a whole one.
  void (*add)(Block from, std::int64_t lines, std::int64_t length, Block to);
  /// Copies past the caches, and leaves most of the last unbroken run as a pending store. Other
  /// threads see the result only after a `fence`.
  PendingStore (*stream)(Block from, std::int64_t lines, std::int64_t length, Block to);
  void (*clear)(PendingStore pending);
  void (*fence)();
};

// NOLINTBEGIN(bugprone-dynamic-static-initializers): each is constinit where it is defined
namespace baseline {
extern const Kernels f32, f64;
}
namespace avx2 {
extern const Kernels f32, f64;
}
namespace avx512 {
extern const Kernels f32, f64;
}
// NOLINTEND(bugprone-dynamic-static-initializers)

}  // namespace softlight::cpu
