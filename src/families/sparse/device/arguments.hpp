// The launch arguments of the sparse kernels. Strides count bytes, except in a Coordinate. Each
// kernel's struct has `first_block`, since a grid too large for one launch takes several.
#pragma once

#include "cuda/device/arguments.hpp"
#include "families/sparse/maths/keys.hpp"

namespace softlight::cuda::segmented {

using sparse::Coordinate;
using sparse::Keys;

enum class Order : unsigned { sorted, unsorted };

/// A launch does nothing unless `order` is null or holds `wanted`.
struct Condition {
  const char* order;
  Order wanted;
};

/// What every kernel gets.
template <class Arguments>
struct Conditional {
  Condition condition;
  Arguments arguments;
};

struct LaneAxis {
  Index size;
  Divider divider;
  Index stride[ops::main_operand_count];
};

/// The lanes fall into *bundles* of up to Plan::width neighbours along their fastest axis. The
/// blocks for the bundles of one tile follow each other.
struct ValueArguments {
  char* data[ops::main_operand_count];
  Index entry_stride[ops::main_operand_count];
  Index lane_stride[ops::main_operand_count];
  Index entries;
  Index neighbours;  // lanes along the fastest axis
  Index bundles;
  Divider by_bundles;
  int axis_count;
  bool flat[ops::main_operand_count];  // a tile is one run of memory
  LaneAxis axes[Keys::capacity];       // of the bundles, from the fastest
  ops::Coefficients<float> narrow;
  ops::Coefficients<double> wide;
};

/// What the tiles of one level leave to the next: two states each, for the segment that a tile
/// begins with and the one that it ends with, and a Span.
struct Level {
  char* states;  // by bundle, slot and lane
  char* spans;
  Index slots;  // twice the tiles; 0 for no level
};

/// A tile's entries before `head` and from `tail` on may belong to segments that other tiles share.
/// `tail` is 0 only if no segment ends in the tile.
struct Span {
  int head;
  int tail;
};

/// Bit i of a bitmap is about entry i in sorted order. A spare word follows the last.
constexpr Index bitmap_words(Index entries) { return (entries + 31) / 32 + 1; }

/// What `group` leaves.
struct GroupArguments {
  char* order;  // the entry at each sorted position
  char* ends;   // bitmap: the last entry of its segment
  char* bad;    // bitmap: a coordinate is out of range
};

struct ClearArguments {
  Index first_block;
  char* data;
  Index packs;
};

struct OffsetArguments {
  Index first_block;
  Coordinate offsets;
  Index batches;
  Index per_batch;
  Divider by_offsets;  // in a batch
  char* ends;
  /// The smallest range that holds all entries with bad offsets, as two numbers: the distance from
  /// its start to the end of all entries, and its end. In this form both start at 0 and only rise.
  char* spoiled;
};

struct OrderArguments {
  Index first_block;
  Coordinate ids;
  Index entries;
  Index first_tile;  // tile 0 has a launch to itself, which gives `order` its first value
  char* order;
};

struct SegmentArguments {
  Index first_block;
  ValueArguments values;
  GroupArguments groups;  // for offsets, only `ends`
  const char* spoiled;    // for offsets
  Level carries;
  Keys keys;
};

struct MergeArguments {
  Index first_block;
  Index bundles;
  Divider by_bundles;
  ops::Coefficients<float> narrow;
  ops::Coefficients<double> wide;
  Level level;
  Level carries;
};

/// A level has at most a quarter of the slots of the one before.
inline constexpr int max_levels = 32;

struct FinishArguments {
  Index first_block;
  ValueArguments values;
  const char* order;
  int tile;         // entries in a tile of the first kernel
  int merge_shift;  // log2 of the slots in a tile of the others
  int level_count;
  Level levels[max_levels];
};

enum class ScatterPhase : int { peaks, sums, settle, results };

/// A *cell* is one lane of one segment. The tables hold them by bundle, segment and lane.
struct ScatterArguments {
  Index first_block;
  ValueArguments values;
  char* ids;
  Index id_stride;
  Index segments;
  Index cells;
  char* peaks;
  char* sums;  // all first words, then all second words
  char* finishes;
  int fraction_bits;  // in each word of a sum
  int rounds;         // tiles that a block takes in turn
  ScatterPhase phase;
};

/// A *bucket* holds the elements of 2^`cell_bits` neighbouring cells, in no fixed order.
struct BucketArguments : ScatterArguments {
  char* counts;   // 32 bits for each of `most_buckets`
  char* cursors;  // the same, for the records that are filled in
  char* records;
  int cell_bits;
  int piece_bits;  // log2 of the most records that a block takes from a bucket
};

/// Keys cut into *words*: runs of coordinates, read as the digits of a number under 2^63.
struct KeyWords {
  Keys keys;
  int count;
  int first[Keys::capacity + 1];  // coordinate of each word
  Index limit[Keys::capacity];    // what a word with a bad coordinate reads as: above all others
};

struct PackArguments {
  Index first_block;
  KeyWords words;
  int word;
  bool ordered;  // or else `order`, unless null, is set to 0, 1, 2...
  char* order;
  char* keys;
};

struct DigitArguments {
  Index first_block;
  Index entries;
  Index tiles;
  int shift;
  const char* keys;
  const char* order;
  char* moved_keys;
  char* moved_order;
  char* counts;  // a row for each digit: a count for each tile, then their total
};

/// Turns each row of `length` counts into the sums of those before, and puts the total after them.
struct ScanArguments {
  Index first_block;
  char* counts;
  Index length;
};

struct MarkArguments {
  Index first_block;
  KeyWords words;
  const char* keys;  // the first word of each key, sorted
  GroupArguments groups;
};

struct ListArguments {
  Index first_block;
  Keys keys;
  GroupArguments groups;
  char* counts;  // one row
  Index tiles;
  char* indices;
  Index axis_stride;
  Index entry_stride;
  bool wide;
  char* count;
};

struct MatchArguments {
  Index first_block;
  ValueArguments values;
  KeyWords to;
  KeyWords from;
  const char* order;
  double ratio;  // of the entries in `from` to those in `to`
};

struct GatherArguments {
  Index first_block;
  ValueArguments values;
  Keys to;
  Index strides[Keys::capacity];
};

}  // namespace softlight::cuda::segmented
